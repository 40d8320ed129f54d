"""The cut between a backbone's frozen and trainable parts."""

from collections.abc import Collection, Iterator

from torch import Tensor, fx, nn

IMAGES = 0


class Steps:
    """A backbone as a row of steps, so that any stretch of it can run by itself.

    Only the modules that contain one of `layers` are opened up; the others stay whole, as single steps.
    """

    def __init__(self, backbone: nn.Module, layers: Collection[str]) -> None:
        self.backbone = backbone
        # Optional arguments, such as a ViT's attention mask, keep their defaults.
        self._wrapper = nn.Sequential(backbone)
        self._graph = _ShallowTracer({f"0.{name}" for name in layers}).trace(self._wrapper)
        self._nodes = list(self._graph.nodes)[:-1]
        self.pooled = len(self._nodes) - 1

    def cut_before(self, trainable: Collection[Tensor]) -> int:
        """The last step before anything trainable whose output is all that the later steps need."""
        identities = {id(tensor) for tensor in trainable}
        position = {node: index for index, node in enumerate(self._nodes)}
        cut, needed_until = IMAGES, 0
        for index, node in enumerate(self._nodes):
            if any(id(tensor) in identities for tensor in self._tensors_of(node)):
                break
            if needed_until <= index:
                cut = index
            needed_until = max([needed_until, *(position.get(user, index) for user in node.users)])
        return cut

    def run(self, value: Tensor, start: int, stop: int) -> Tensor:
        """From the output of step `start` to that of step `stop`."""
        interpreter = fx.Interpreter(self._wrapper, graph=self._graph)
        interpreter.env = {self._nodes[start]: value}
        for node in self._nodes[start + 1 : stop + 1]:
            interpreter.env[node] = interpreter.run_node(node)
            for finished in interpreter.user_to_last_uses.get(node, []):
                del interpreter.env[finished]
        return interpreter.env[self._nodes[stop]]

    def tensors_up_to(self, stop: int) -> Iterator[Tensor]:
        for node in self._nodes[: stop + 1]:
            yield from self._tensors_of(node)

    def names_up_to(self, stop: int) -> list[str]:
        return [node.name for node in self._nodes[: stop + 1]]

    def _tensors_of(self, node: fx.Node) -> list[Tensor]:
        if node.op == "call_module":
            module = self._wrapper.get_submodule(str(node.target))
            return [*module.parameters(), *module.buffers()]
        if node.op == "get_attr":
            owner, _, name = str(node.target).rpartition(".")
            return [getattr(self._wrapper.get_submodule(owner), name)]
        return []


class _ShallowTracer(fx.Tracer):
    def __init__(self, layers: set[str]) -> None:
        super().__init__()
        self.layers = layers

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return name != "0" and not any(layer.startswith(f"{name}.") for layer in self.layers)
