from .options import Options
from .request import Request

__all__ = ["Options", "Request"]
