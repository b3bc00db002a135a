# What other modules use as attributes of this package, so that a short script loads only what it needs.
from .ensemble import Ensemble as Ensemble
from .figures import draw_result as draw_result
from .figures import page_of as page_of
from .impacts import Impacts as Impacts
from .impacts import Nuisances as Nuisances
from .panels import Choice as Choice
from .posterior import Posterior as Posterior
from .profiles import Contour as Contour
from .profiles import Profile as Profile
from .quantities import Measured as Measured
from .quantities import Minimum as Minimum
from .quantities import Peak as Peak
from .quantities import Peaks as Peaks
