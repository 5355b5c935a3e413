"""Every client version, and what is expected of it."""

from dataclasses import dataclass, replace

from tests.clients import conversations
from tests.clients.environments import Environment, Node, Python
from tests.clients.outcomes import Completed, Crashed, Outcome, Refused, Reported
from tests.clients.trial import Agent, Trial


@dataclass(frozen=True)
class Client:
    """A current release, taken through a conversation without streaming and with it."""

    environment: Environment
    interface: str
    agent: Agent
    plain: Outcome
    streamed: Outcome
    in_ci: bool = False

    @property
    def trials(self) -> tuple[Trial, Trial]:
        return (
            Trial(self.environment, self.agent, self.plain),
            Trial(self.environment, self.agent, self.streamed, stream=True),
        )


@dataclass(frozen=True)
class Bug:
    """A bug that users met on the real API. One agent runs on every version."""

    summary: str
    agent: Agent
    symptom: Outcome
    faulty: tuple[Environment, ...]
    fixed: Environment | None
    stream: bool = False
    in_ci: bool = False

    @property
    def trials(self) -> tuple[Trial | None, ...]:
        """Those of the faulty versions, then that of the fixed one."""
        return (
            *(Trial(each, self.agent, self.symptom, self.stream) for each in self.faulty),
            self.fixed and Trial(self.fixed, self.agent, Completed(), self.stream),
        )


PYTHON_SDK = Python("anthropic==2.25.0")
PYTHON_SDK_0_121 = Python("anthropic==0.121.0")
TYPESCRIPT_SDK = Node("@anthropic-ai/sdk@1.25.0")
LANGCHAIN = Python(
    "langchain-anthropic==1.9.3", "langchain==1.7.1", "langchain-core==1.9.8", "anthropic==2.25.0"
)
# Left to itself, langchain 1.2.0 resolves to two parts of LangGraph that can't import each other.
BESIDE_1_3 = (
    "langchain==1.2.0",
    "langgraph==1.0.5",
    "langgraph-prebuilt==1.0.5",
    "anthropic==0.75.0",
)
LANGCHAIN_1_3_0 = Python("langchain-anthropic==1.3.0", "langchain-core==1.2.5", *BESIDE_1_3)
LANGCHAIN_1_3_1 = Python("langchain-anthropic==1.3.1", "langchain-core==1.2.6", *BESIDE_1_3)
PYDANTIC_AI = Python("pydantic-ai-slim[anthropic]==2.85.0", "anthropic==2.25.0")
VERCEL = Node("@ai-sdk/anthropic@4.0.129", "ai@7.1.21", "zod@4.6.7")
AI_6 = ("ai@6.0.228", "zod@4.6.7")
VERCEL_3_0_111 = Node("@ai-sdk/anthropic@3.0.111", *AI_6)
LITELLM = Python("litellm==1.115.1")

SDK_LOOP = Agent("sdk_loop", conversations.STOCK)
SDK_RUNNER = Agent("sdk_runner", conversations.STOCK.one_turn)
LANGCHAIN_AGENT = Agent("langchain_agent", conversations.STOCK)
VERCEL_SEARCH = Agent("vercel_search", conversations.FILTERED_SEARCH)

COMPLETES = Completed()
LOSES_CONTAINER = Refused("container-required", request=2)
LOSES_CALLER = Refused("ptc-caller-dropped", request=2, naming="toolu_")
LOSES_ARGUMENTS = Crashed(
    "TypeError: count_stock() missing 1 required positional argument: 'item'", requests=1
)
UNFINISHED_CODE = Refused("server-call-unfinished", request=2, naming="srvtoolu_")

CLIENTS = (
    Client(PYTHON_SDK, "`messages`, own loop", SDK_LOOP, COMPLETES, COMPLETES, in_ci=True),
    Client(PYTHON_SDK, "`tool_runner`", SDK_RUNNER, COMPLETES, COMPLETES, in_ci=True),
    Client(TYPESCRIPT_SDK, "`messages`, own loop", SDK_LOOP, COMPLETES, COMPLETES, in_ci=True),
    Client(TYPESCRIPT_SDK, "`toolRunner`", SDK_RUNNER, COMPLETES, COMPLETES, in_ci=True),
    Client(
        VERCEL,
        "`generateText`, `streamText`",
        Agent("vercel", conversations.STOCK),
        plain=COMPLETES,
        streamed=COMPLETES,
    ),
    Client(
        LANGCHAIN,
        "`create_agent`",
        LANGCHAIN_AGENT,
        plain=COMPLETES,
        # It misses the second pause, so the next user turn meets code that is still waiting.
        streamed=Refused("ptc-results-only", request=3),
    ),
    Client(
        PYDANTIC_AI,
        "`Agent`, code calls web search",
        Agent("pydantic_agent", conversations.FILTERED_SEARCH_AND_CALL, flags=("--search",)),
        plain=COMPLETES,
        streamed=COMPLETES,
    ),
    Client(
        PYDANTIC_AI,
        "`Agent`, tools in `extra_body`",
        Agent("pydantic_agent", conversations.STOCK),
        plain=LOSES_CALLER,
        streamed=LOSES_CALLER,
    ),
    Client(
        PYDANTIC_AI,
        "`Agent`, tools in `extra_body`, in a thread",
        Agent("pydantic_agent", conversations.STOCK, flags=("--thread",)),
        plain=COMPLETES,
        # It misses the second pause, takes the response for an empty one, and asks again.
        streamed=Refused("call-unanswered", request=3, naming="toolu_"),
    ),
    Client(
        LITELLM,
        "`anthropic.messages`",
        Agent("litellm_messages", conversations.STOCK),
        plain=COMPLETES,
        streamed=COMPLETES,
    ),
    Client(
        LITELLM,
        "`completion`",
        Agent("litellm_completion", conversations.STOCK),
        plain=LOSES_CALLER,
        streamed=LOSES_ARGUMENTS,
    ),
)

BUGS = (
    Bug(
        "The tool runner omits `container`",
        SDK_RUNNER,
        LOSES_CONTAINER,
        faulty=(Python("anthropic==0.84.0"),),
        fixed=Python("anthropic==0.85.0"),
        in_ci=True,
    ),
    Bug(
        "The encrypted result of a filtered search is dropped",
        VERCEL_SEARCH,
        replace(UNFINISHED_CODE, lost=("code_execution_tool_result",)),
        faulty=(Node("@ai-sdk/anthropic@3.0.54", *AI_6),),
        fixed=VERCEL_3_0_111,  # Earlier versions keep the result, and fail on the next bug.
    ),
    Bug(
        "The calls of a filtered search lose their `caller`",
        VERCEL_SEARCH,
        UNFINISHED_CODE,
        faulty=(Node("@ai-sdk/anthropic@3.0.97", *AI_6), Node("@ai-sdk/anthropic@3.0.110", *AI_6)),
        fixed=VERCEL_3_0_111,
    ),
    Bug(
        "The tool runner omits `container` when web search meets a client tool",
        Agent("sdk_runner_search", conversations.FILTERED_SEARCH_AND_CALL.one_turn),
        LOSES_CONTAINER,
        faulty=(Node("@anthropic-ai/sdk@0.110.0"),),
        fixed=Node("@anthropic-ai/sdk@0.117.1"),
    ),
    Bug(
        "`messages.stream` loses the container in `message_delta`",
        SDK_LOOP,
        LOSES_CONTAINER,
        faulty=(PYTHON_SDK_0_121,),
        fixed=PYTHON_SDK,
        stream=True,
    ),
    Bug(
        "The tool runner stops at `pause_turn`",
        Agent("sdk_runner", conversations.PAUSED.one_turn),
        Reported("unresumed_pause", requests=1),
        faulty=(PYTHON_SDK_0_121,),
        fixed=PYTHON_SDK,
    ),
    Bug(
        "`cache_control` lands on the result of a programmatic call",
        replace(LANGCHAIN_AGENT, flags=("--cache",)),
        Refused("ptc-cache-control", request=2, naming="toolu_"),
        faulty=(LANGCHAIN_1_3_0,),
        fixed=LANGCHAIN_1_3_1,
    ),
    Bug(
        "A streamed call that arrives whole in `message_start` is missed",
        Agent("langchain_agent", conversations.STOCK.one_turn),
        Reported("unanswered_call", requests=2),
        faulty=(LANGCHAIN_1_3_0, LANGCHAIN),
        fixed=None,
        stream=True,
    ),
    Bug(
        "A server call is replayed as `tool_use`, without its result",
        Agent("litellm_completion", conversations.SEARCH_THEN_CALL, flags=("--search",)),
        Refused(
            "call-unanswered",
            request=2,
            naming="srvtoolu_",
            lost=("server_tool_use", "web_search_tool_result"),
        ),
        faulty=(Python("litellm==1.80.9"),),
        fixed=LITELLM,
    ),
    Bug(
        "Server blocks are left out of the history",
        Agent("agno_search", conversations.SEARCH_THEN_CALL.one_turn),
        Reported("missing_blocks", requests=2),
        faulty=(Python("agno==2.5.10", "anthropic==0.86.0"),),
        fixed=Python("agno==3.1.10", "anthropic==2.25.0"),
    ),
)
