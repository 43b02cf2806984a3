import pytest

pytest.register_assert_rewrite("harness", "node", "one_node_cluster")
