from . import simulate as simulate
from .analysis.average import average as average
from .analysis.change import change as change
from .analysis.classify import classify as classify
from .analysis.cluster import cluster as cluster
from .analysis.convert import convert as convert
from .analysis.covariance import covariance as covariance
from .analysis.detect import detect as detect
from .analysis.distance import distance as distance
from .analysis.features import features as features
from .analysis.fit_tensors import fit_tensors as fit_tensors
from .analysis.multilook import multilook as multilook
from .analysis.shrinkage import shrinkage as shrinkage
from .analysis.smooth import smooth as smooth
from .analysis.statistics import statistics as statistics
from .analysis.whiten import whiten as whiten
from .errors import SpdflowError as SpdflowError
from .errors import SpdflowWarning as SpdflowWarning
from .io.files import open as open
from .io.files import save as save
from .kernels.window.average import Status as Status
from .model.fields import from_matrices as from_matrices
from .model.fields import to_matrices as to_matrices
from .pipeline.runner import run as run
from .plotting.plot import plot as plot

__version__: str
