from . import simulate as simulate
from .analysis.distance import distance as distance
from .errors import SpdflowError as SpdflowError
from .errors import SpdflowWarning as SpdflowWarning
from .io.files import open as open
from .io.files import save as save
from .kernels.window.average import Status as Status
from .model.conventions import convert as convert
from .model.fields import from_matrices as from_matrices
from .model.fields import to_matrices as to_matrices
from .pipeline.runner import run as run
from .plotting.plot import plot as plot
from .verbs import average as average
from .verbs import classify as classify
from .verbs import cluster as cluster
from .verbs import covariance as covariance
from .verbs import detect as detect
from .verbs import features as features
from .verbs import fit_tensors as fit_tensors
from .verbs import shrinkage as shrinkage
from .verbs import smooth as smooth
from .verbs import whiten as whiten

__version__: str
