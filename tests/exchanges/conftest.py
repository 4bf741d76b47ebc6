from tests.execution.conftest import make_rig, name, rig

__all__ = ["make_rig", "name", "rig"]
