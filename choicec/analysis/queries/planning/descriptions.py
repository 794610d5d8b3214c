"""The lines that `explain` prints for a spec's planning blocks and its `volume` role."""

from choicec.dsl.checks.planning import get_volume_role
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.printing import format_expression, quote_label, quote_name, quote_text
from choicec.dsl.ir.spec import Spec

_MEANINGS = {
    "forecast": "the predictive distribution of the plan's sums",
    "decompose": "the change in sales from `start` to `end`, by driver",
    "promotion": "each event against the same periods after these assignments",
}


def describe_planning_blocks(spec: Spec) -> list[str]:
    volume = get_volume_role(spec)
    lines = [f"volume = {format_expression(volume)}"] if volume else []
    for block in spec.statements:
        if isinstance(block, st.Forecast | st.Decompose | st.Promotion):
            lines.append(f"{block.kind} {quote_label(block.name.text)}: {_MEANINGS[block.kind]}")
            lines += [f"  {_format_clause(clause)}" for clause in block.clauses]
    return lines


def _format_clause(clause: st.Assign | st.Plan | st.Clause) -> str:
    match clause:
        case st.Plan():
            return f"plan {quote_text(clause.path)}"
        case st.Clause():
            operands = (clause.value,) if clause.value else clause.columns
            return f"{clause.kind} {', '.join(map(format_expression, operands))}"
        case st.Assign():
            text = f"{quote_name(clause.column.name)} {clause.operator} "
            text += format_expression(clause.value)
            if clause.alternatives:
                text += f" for {', '.join(quote_label(x.text) for x in clause.alternatives)}"
            return text + (f" where {format_expression(clause.where)}" if clause.where else "")
