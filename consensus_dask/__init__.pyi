from .api import solve as solve
from .errors import InputError as InputError
from .solver import Solution as Solution
