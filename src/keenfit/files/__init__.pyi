# What other modules use as attributes of this package, so that a short script loads only what it needs.
from .saved.results import read_saved as read_saved
from .saved.results import write_saved as write_saved
from .writing import write_atomically as write_atomically
