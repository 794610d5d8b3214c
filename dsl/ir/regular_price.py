"""The definition of `regular_price`, in terms of `lag`."""

from choicec.dsl.ir.expressions import Call, Chain, Expression, Keyword, Number, Unary
from choicec.dsl.registry.functions import bind_arguments

MAX_WINDOW = 26
_DEFAULT_WINDOW = 6
_DISCOUNT_THRESHOLD = Number(text="0.95")


def expand_regular_price(call: Call) -> Expression:
    """Return an expression for the price without temporary cuts.

    A cut is temporary if the price is over 5% below its maximum in both the `n` periods before and
    the `n` after, so permanent changes remain. A series' last `n` periods use only earlier ones.
    """
    arguments = bind_arguments(call)
    price, window_node = arguments["x"], arguments.get("n")
    window = int(window_node.value) if isinstance(window_node, Number) else _DEFAULT_WINDOW
    keywords = tuple(Keyword(name=x, value=arguments[x]) for x in ("along", "by") if x in arguments)

    def create_call(function: str, *operands: Expression) -> Call:
        return Call(span=call.span, function=function, arguments=operands)

    def create_lag(steps: int) -> Call:
        number = Number(text=str(abs(steps)))
        offset = number if steps > 0 else Unary(operator="-", operand=number)
        return create_call("lag", price, offset).model_copy(update={"keywords": keywords})

    def create_maximum(direction: int) -> Call:
        lags = (create_lag(direction * steps) for steps in range(1, window + 1))
        filled = (create_call("if", create_call("missing", lag), price, lag) for lag in lags)
        return create_call("max", price, *filled)

    earlier, later = create_maximum(1), create_maximum(-1)
    is_near_end = create_call("missing", create_lag(-window))
    level = create_call("if", is_near_end, earlier, create_call("min", earlier, later))
    threshold = Chain(operators=("*",), operands=(_DISCOUNT_THRESHOLD, level))
    return create_call("if", Chain(operators=("<",), operands=(price, threshold)), level, price)
