"""The workloads as LangGraph graphs, checkpointed in SQLite after each step."""

import asyncio
import operator
from collections.abc import Awaitable
from typing import Annotated, Any, Protocol, TypedDict

from aiohttp import ClientSession, web
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send


class ChainState(TypedDict):
    n: int


class FanOutState(ChainState):
    total: Annotated[int, operator.add]


class Step(Protocol):
    def __call__(self, state: ChainState) -> Awaitable[ChainState]: ...


async def increment(state: ChainState) -> ChainState:
    return {"n": state["n"] + 1}


async def spawn_process(state: ChainState) -> ChainState:
    if await (await asyncio.create_subprocess_exec("/bin/true", env={})).wait():
        raise RuntimeError("/bin/true failed")
    return {"n": state["n"] + 1}


def build_chain10(step: Step) -> StateGraph[Any]:
    return StateGraph(ChainState).add_sequence([(f"s{i}", step) for i in range(10)]).add_edge(START, "s0")


def build_fan100() -> StateGraph[Any]:
    async def fan_out(state: FanOutState) -> list[Send]:
        return [Send("compute_item", {"n": state["n"]}) for _ in range(100)]

    async def compute_item(state: FanOutState) -> dict[str, int]:
        return {"total": state["n"] + 1}

    async def collect_total(state: FanOutState) -> dict[str, int]:
        return {"n": state["total"]}

    return (
        StateGraph(FanOutState)
        .add_sequence([compute_item, collect_total])
        .add_conditional_edges(START, fan_out, ["compute_item"])
    )


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver, ClientSession() as session:
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous=FULL")  # SQLite's default, unless overridden at compile time

        async def call_service(state: ChainState) -> ChainState:
            async with session.post("http://127.0.0.1:9090/", json=state) as response:
                return {"n": (await response.json())["n"]}

        builders = {
            "chain10": build_chain10(increment),
            "chain10-exec": build_chain10(spawn_process),
            "chain10-http": build_chain10(call_service),
            "fan100": build_fan100(),
        }
        graphs = {name: graph.compile(checkpointer=saver) for name, graph in builders.items()}

        async def handle_request(request: web.Request) -> web.Response:
            config: RunnableConfig = {"configurable": {"thread_id": request.headers["idempotency-key"]}}
            graph = graphs[request.match_info["workload"]]
            state = await graph.ainvoke(await request.json(), config, durability="sync")
            return web.Response(text=f'{{"result":{state["n"]}}}')

        app = web.Application()
        app.router.add_post("/{workload}", handle_request)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 8080).start()
        await asyncio.Event().wait()


asyncio.run(main())
