"""Functions that a model may call."""

from rowcall.agents.tools.builtin import BUILTIN_TOOLS, builtin_tools
from rowcall.agents.tools.services import LONGEST_TURN_S
from rowcall.agents.tools.tool import Tool, tool
from rowcall.agents.tools.toolbox import Toolbox

__all__ = ["BUILTIN_TOOLS", "LONGEST_TURN_S", "Tool", "Toolbox", "builtin_tools", "tool"]
