from . import catalog as catalog
from . import draws as draws
from . import federated as federated
from . import formats as formats
from . import recipes as recipes
from . import shift as shift
from . import transforms as transforms
from .base.errors import ConfigError as ConfigError
from .base.errors import DataError as DataError
from .base.errors import DownloadError as DownloadError
from .base.errors import PixfeedError as PixfeedError
from .base.errors import PixfeedWarning as PixfeedWarning
from .dataset.build import concat as concat
from .dataset.build import from_arrays as from_arrays
from .dataset.dataset import Dataset as Dataset
from .dataset.foreign import from_indexable as from_indexable
from .dataset.info import Info as Info
from .dataset.sampling import Mix as Mix
from .dataset.sampling import Weighted as Weighted
from .dataset.sampling import mix as mix
from .dataset.sampling import weighted as weighted
from .loader.loader import Loader as Loader
from .loading import load as load
from .loading import splits as splits
from .packing.pack import pack as pack

__version__: str
