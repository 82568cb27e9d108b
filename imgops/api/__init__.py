"""The Python functions. Keywords are the command line's flags, with the same defaults."""

from imgops.api.arrays import verdict as verdict
from imgops.api.calls import Operand as Operand
from imgops.api.calls import Second as Second
from imgops.api.files import write as write
