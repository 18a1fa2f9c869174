from .analysis.average import average as average
from .analysis.distance import distance as distance
from .analysis.smooth import smooth as smooth
from .errors import SpdflowError as SpdflowError
from .errors import SpdflowWarning as SpdflowWarning
from .kernels.window import Status as Status
from .model.fields import from_matrices as from_matrices
from .model.fields import to_matrices as to_matrices

__version__: str
