from tests.support.desks import seat

__all__ = ["seat"]
