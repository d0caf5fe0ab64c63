"""How a layer is computed: ops lowered to typed steps, the passes and the cost."""
