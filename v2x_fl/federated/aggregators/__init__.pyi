from .aircomp import AirComp
from .digital import Digital, Float32
from .exact import Alone, Ideal
from .over_the_link import OverTheLink

__all__ = ["AirComp", "Alone", "Digital", "Float32", "Ideal", "OverTheLink"]
