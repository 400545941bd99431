from .evaluation import evaluate as evaluate
from .export import write as write
from .report import Report as Report
from .suites import Suite as Suite
from .suites import suite as suite
from .transform import CORRUPTIONS as CORRUPTIONS
from .transform import Corrupt as Corrupt
from .transform import corrupt as corrupt
