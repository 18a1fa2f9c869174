"""The one runner, for pipeline files and for single verbs."""

import contextlib
import inspect
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spdflow import simulate
from spdflow.blocks.journal import Journal
from spdflow.blocks.recipes import files_read_by
from spdflow.blocks.run import running
from spdflow.blocks.workers import checked_workers, computing_on
from spdflow.errors import SpdflowWarning
from spdflow.io import entry, files, formats
from spdflow.io.sources import Request, check_unchanged, is_remote, states_of
from spdflow.io.staging import Stage
from spdflow.io.writing import Writer
from spdflow.model.provenance import sign
from spdflow.model.types import FilePath, Labeled, Location, Result
from spdflow.pipeline import checks, plan, resume, spec, summary
from spdflow.verbs import opened


@dataclass
class Report:
    """What a run wrote, and its summary."""

    outputs: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(self.lines)


def run(
    pipeline: FilePath | Mapping[str, object],
    *,
    input: FilePath | Sequence[FilePath] | None = None,
    output_dir: FilePath | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> Report:
    """Run a pipeline, on the active Dask scheduler unless told otherwise. After a kill, the same call goes on.

    Parameters
    ----------
    pipeline
        A TOML file, or a mapping of the same form.
    input, output_dir
        Replace the file's input, and the folder of its outputs.
    settings
        Replace options: `{"classes.k": 8, "classes.output": "map.tif", "input.chunks": 256}`.
    overwrite
        Replace earlier outputs.
    dry_run
        Check everything and report the steps, chunks, memory and sizes, but write nothing.
    workers, memory_limit, scheduler
        Start so many local processes, each with that memory, or use the cluster at an address.

    Returns
    -------
    A report, with the paths written as `outputs` and the summary as `lines`.

    Examples
    --------
    >>> steps, outputs = [{"verb": "smooth"}], [{"step": "smooth", "path": "smooth.nii.gz"}]
    >>> run({"input": {"simulate": "tensors"}, "steps": steps, "outputs": outputs}, dry_run=True).lines[2]
    'Step 1: smooth'
    """
    started, checked = time.monotonic(), spec.load(pipeline)
    spec.override(checked, input, output_dir, settings or {})
    checks.check_options(checked)
    # The summary repeats each warning.
    with warnings.catch_warnings(action="ignore", category=SpdflowWarning), contextlib.ExitStack() as stack:
        if workers is not None or scheduler is not None:  # Starting a cluster takes seconds, so refuse bad input first.
            plan.sketches(checked, _opened(checked).obj)
        stack.enter_context(computing_on(workers, memory_limit, scheduler))
        source, notes, *_ = _opened(checked)  # The workers' memory decides the chunks.
        sketches = plan.sketches(checked, source)
        inputs = states_of(_inputs(checked, source))
        stages = _stages(checked, overwrite, resume.job_name(checked, source, inputs), set(inputs))
        if dry_run:
            return Report(lines=notes + plan.describe(checked, source, sketches))
        report = _staged(checked, source, stages, inputs)
    report.lines = notes + [line for line in report.lines if line not in notes]
    report.lines.append(f"Wrote {', '.join(map(_shown, report.outputs))} in {time.monotonic() - started:.1f} s.")
    return report


def _shown(path: str) -> str:
    return path if is_remote(path) else min(path, os.path.relpath(path), key=len)


def _opened(pipeline: spec.Pipeline) -> entry.Entry:
    """Open the input, in the form that the first step takes."""
    given = pipeline.input
    if given.path is None:
        scene = getattr(simulate, str(given.simulate))(*[given.shape] if given.shape else [], chunks=given.chunks)
        scene = scene["radiance"] if given.simulate == "plume" else scene
        sign(scene, [scene], {"verb": "simulate", "scene": given.simulate})
        return entry.Entry(scene, notes=[], applied=[])
    named = next(filter(None, (step.options.get("dim") for step in pipeline.steps)), None)
    usual = next(filter(None, (step.row.stacks_along for step in pipeline.steps)), None)
    found = entry.opened(given.path, Request(**given.options, usual_dim=named or usual))
    source, notes, *_ = entry.admitted(found.obj, takes=pipeline.steps[0].row.takes)
    sign(source, found.obj, {"verb": "open", "path": given.path})
    return found._replace(obj=source, notes=found.notes + notes)


def _inputs(pipeline: spec.Pipeline, source: Labeled) -> set[str]:
    """Every file that the run reads. Opening each also checks it."""
    inputs = files_read_by(source)
    for step in pipeline.steps:
        for key, path in step.files.items():
            with spec.naming(pipeline, step, key):
                inputs |= {str(formats.located(path)), *files_read_by(opened(step.row.option(key), path))}
    return inputs


def _stages(pipeline: spec.Pipeline, overwrite: bool, job: str, inputs: set[str]) -> list[Stage]:
    stages = [files.stage_for(output.path, overwrite, job, output.is_picture) for output in pipeline.outputs]
    for stage in stages:
        stage.inputs = inputs
        if not stages[0].is_ready:
            stage.check([stage.place])
    return stages


def _staged(pipeline: spec.Pipeline, source: Labeled, stages: Sequence[Stage], inputs: dict[str, str]) -> Report:
    """No output is put in place until all are whole. The first stage keeps the journal, and is cleared last."""
    with contextlib.ExitStack() as stack:
        for stage in stages:
            stack.enter_context(stage.claimed())
        report = Report(lines=["Went on from an interrupted run."] if resume.resume(stages) else [])
        if stages[0].is_ready:
            report.outputs = [str(stage.place) for stage in stages]
        else:
            shared = [s for s, output in zip(stages, pipeline.outputs, strict=True) if not output.is_picture]
            stack.enter_context(checked_workers([*inputs, *(stage.mark_for_workers() for stage in shared)]))
            _work(pipeline, source, stages, (shared or stages)[0], report)
            check_unchanged(inputs)
            for stage in reversed(stages):
                stage.mark_ready()
        for stage in stages:
            stage.publish()
    return report


def _work(pipeline: spec.Pipeline, source: Labeled, stages: Sequence[Stage], spare: Stage, report: Report) -> None:
    results, said = {spec.INPUT: source}, {}
    if pipeline.input.simulate == "plume":
        results[spec.SIMULATED_GAS] = simulate.plume((1, 1))["gas"]
    writer = Writer(spare.scratch)
    for number, step in enumerate([None, *pipeline.steps]):
        name = step.name if step else spec.INPUT
        with running(journal=Journal(stages[0].folder / "journal" / f"{number}-{name}")):
            if step is not None:
                with spec.naming(pipeline, step):
                    results[name], tallies = _applied(step, results)
                said[name] = summary.facts(results[name]) if step.row.gives else [], tallies
                writer.tally = [*writer.tally, *(tally.array for tally in tallies)]
                if plan.is_kept(pipeline, step):
                    formats.ZARR.module.write(results[name], kept := spare.shared(f"{name}.zarr"), writer)
                    # Chunks that suit a cube do not suit its covariances.
                    results[name] = files.open(
                        kept, chunks="auto" if step.verb == "covariance" else pipeline.input.chunks
                    )
            for output, stage in zip(pipeline.outputs, stages, strict=True):
                if output.step == name:
                    writer.scratch = stage.scratch
                    report.outputs += map(
                        str, _written(results[name], output, stage, writer, _scene_of(step, pipeline, results))
                    )
            if number == len(pipeline.steps):
                writer.store([])
    for name, (lines, tallies) in said.items():
        lines += [tally.words(writer.sums[tally.array.name]) for tally in tallies]
        report.lines += [f"{name}: {line}" for line in lines] if len(said) > 1 else lines
    report.lines += writer.notes


def _applied(step: spec.Step, results: dict[str, Any]) -> tuple[Any, list[summary.Tally]]:
    before, options = results[step.input], step.options | {key: results[name] for key, name in step.references.items()}
    if "return_status" in inspect.signature(step.row.function).parameters:
        result, status = step.row.function(before, **options, return_status=True)
    else:
        result, status = step.row.function(before, **options), None
    return result, summary.tallies(before, result, status) if step.row.gives else []


def _scene_of(step: spec.Step | None, pipeline: spec.Pipeline, results: dict[str, Any]) -> Labeled | None:
    """Return what a table's objects are drawn over: the cube that was scored, or else what they were found in."""
    if step is None or step.verb != "detections":
        return None
    maker = next((other for other in pipeline.steps if other.name == step.input), None)
    return results[maker.input if maker and maker.verb == "detect" else step.input]


def _written(
    result: Result, output: spec.Output, stage: Stage, writer: Writer, scene: Labeled | None
) -> Sequence[Location]:
    if not output.is_picture:
        return files.write(result, stage, writer, convention=output.convention, decibels=output.decibels)
    from spdflow.plotting.plot import figure_of

    figure_of(result, output.index, output.glyphs, over=scene).savefig(stage.draft, dpi=130, bbox_inches="tight")
    return [stage.place]
