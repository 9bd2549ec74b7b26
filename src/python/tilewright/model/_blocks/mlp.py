"""Gated MLPs: one alone, or a mixture of experts."""

from typing import Any, NamedTuple

from ... import abi
from ..._experts import Experts
from ..._library import Error
from ..._tensor import Tensor
from .._device import view
from .contents import Bias, Contents, ExpertShape, Loading, Parameter, Vector, converted
from .norm import Unnormed
from .product import Product, explained
from .runtime import Pass, Tap


class Mlp:
    """With `fused`, one matrix holds gate and up. The sigmoid of the one-row matrix `switch` scales the output."""

    def __init__(
        self,
        contents: Contents,
        module: str,
        hidden: int,
        inner: int,
        activation: int,
        *,
        bias: Bias | None = None,
        fused: bool = False,
        switch: str | None = None,
    ) -> None:
        rows = {"gate_up": 2 * inner} if fused else {"gate": inner, "up": inner}
        rows = {f"{module}.{name}_proj": count for name, count in rows.items()}
        self._up = Product(contents, rows, hidden, bias, activation=activation)
        self._down = Product(contents, {f"{module}.down_proj": hidden}, inner, bias)
        self._switch = Product(contents, {switch: 1}, hidden, precise=True) if switch else None

    def __call__(self, run: Pass, x: Tensor | Unnormed, y: Tensor, residual: Tensor | None) -> None:
        inner = self._up(run, x, run.buffer("inner", self._up.outputs))
        if self._switch is None:
            self._down(run, inner, y, residual)
            return
        result = self._down(run, inner, run.buffer("switched", y.shape[1], dtype="float32"))
        run.gate(result, self._switch(run, x, run.buffer("switch", 1, dtype="float32")), y, residual)


class Routing(NamedTuple):
    """How a token's experts are chosen, as in `tw.route`. The last two are names of tensors."""

    router: str
    experts: int
    chosen: int
    normalize: bool = True
    scoring: int = abi.SCORING_SOFTMAX
    groups: int = 0
    kept_groups: int = 0
    scale: float = 1
    choice_bias: str | None = None
    expert_scales: str | None = None


class Mixture(Parameter):
    """The experts of `module`, plus a `shared` one. `biased` is gpt-oss's kind: biases, and interleaved rows."""

    def __init__(
        self,
        contents: Contents,
        module: str,
        hidden: int,
        inner: int,
        activation: int,
        routing: Routing,
        *,
        shared: Mlp | None = None,
        biased: bool = False,
        limit: float = 0,
    ) -> None:
        super().__init__(contents)
        contents.experts[module] = ExpertShape(routing.experts, inner, hidden, interleaved=biased)
        self.module, self.activation, self.limit = module, activation, limit
        self._routing, self._shared = routing, shared
        self._router = Product(contents, {routing.router: routing.experts}, hidden, Bias(biased), precise=True)
        self._choice_bias, self._scales = (
            Vector(contents, name, (routing.experts,), field) if name else None
            for name, field in ((routing.choice_bias, "choice_bias"), (routing.expert_scales, "x"))
        )

    def load(self, loading: Loading) -> dict[str, Any]:
        stored = loading.tensors[self.module].converted(loading.mode.dtype)
        biases = {"up_bias": stored.up_bias, "down_bias": stored.down_bias}
        try:
            experts = Experts(stored.gate, stored.up, stored.down, loading.device.name, fused=stored.fused)
        except Error as problem:
            raise explained(problem, stored.origin) from None
        return {"up": experts.up, "down": experts.down} | {
            name: loading.device.upload(converted(bias, "float32", f"the {name} of {stored.origin}"))
            for name, bias in biases.items()
            if bias is not None
        }

    def __call__(
        self, run: Pass, x: Tensor, y: Tensor, residual: Tensor | None, router_x: Tensor | None = None
    ) -> None:
        ids, weights = self._route(run, router_x or x)
        if self._shared:
            self._shared(run, x, y, residual)
            residual = y

        def attrs(compute: int) -> abi.ExpertAttrs:
            return abi.ExpertAttrs(
                flags=abi.EXPERT_BATCH_INVARIANT if run.mode.batch_invariant else 0,
                max_m=run.mode.rows,
                compute=compute,
                activation=self.activation,
                limit=self.limit,
            )

        run.taps.append(Tap(self, len(run.steps), x, routes=(ids, weights)))
        run.multiply("moe", attrs, x=x, ids=ids, weights=weights, y=y, residual=residual, **run.loaded[self])

    def _route(self, run: Pass, x: Tensor) -> tuple[Tensor, Tensor]:
        routing, chosen = self._routing, self._routing.chosen
        logits, router = run.buffer("router", routing.experts, dtype="float32"), self._router.fields(run)
        if run.mode.fuses and "dense_weight" in router:
            product = {"x": x, "router": router["dense_weight"], "router_bias": router.get("bias")}
        else:
            self._router(run, x, logits)
            product = {}
        ids, weights = run.buffer("ids", chosen, dtype="int32"), run.buffer("weights", chosen, dtype="float32")
        attrs = abi.RouteAttrs(
            flags=(0 if routing.normalize else abi.ROUTE_UNNORMALIZED)
            | (abi.ROUTE_BATCH_INVARIANT if run.mode.batch_invariant else 0),
            scoring=routing.scoring,
            groups=routing.groups,
            kept_groups=routing.kept_groups,
            scale=routing.scale,
            max_m=run.mode.rows,
        )
        bias = run.loaded[self._choice_bias] if self._choice_bias else {}
        run.add("route", attrs, logits=logits, ids=ids, weights=weights, **bias, **product)
        if self._scales:
            scales, routes = run.buffer("expert scales", chosen, dtype="float32"), (run.count * chosen,)
            run.add("gather", None, indices=view(ids, 0, routes), y=view(scales, 0, routes), **run.loaded[self._scales])
            run.gate(weights, scales, weights, activation=abi.ACTIVATION_NONE)
        return ids, weights
