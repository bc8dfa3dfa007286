import agentnb as nb

call = nb.ScriptedModel.call


def priced(prices):
    @nb.tool(idempotent=True)
    async def price(item: str) -> int:
        """What an item costs."""
        return prices[item]

    return price


def agent_with(*tools, turns=("unused",), **options):
    return nb.Agent(nb.ScriptedModel(turns), tools=tools, **{"sandbox": False} | options)


def test_it_reports_the_first_result_that_differs_and_writes_nothing(session):
    turns = [call("price", item="tea"), call("price", item="jam"), call("price", item="oat"), "Done."]
    session.run("Shop.", agent_with(priced({"tea": 1, "jam": 2, "oat": 3}), turns=turns))
    length = len(session)
    assert session.check(agent_with(priced({"tea": 1, "jam": 2, "oat": 3}))).same == 3
    result = session.check(agent_with(priced({"tea": 1, "jam": 5, "oat": 6})))
    assert not result and result.same == 1
    assert session[result.difference.position].payload["input"] == {"item": "jam"}
    assert "-2\n+5" in repr(result)
    assert session.check(agent_with(priced({}))).difference.now == "Error: KeyError: 'tea'"
    assert "no such tool" in session.check(agent_with()).difference.now
    assert len(session) == length


def test_a_tool_with_effects_runs_only_when_asked_and_a_denied_call_never(session):
    sent = []

    @nb.tool(approve=True)
    def send(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return "sent"

    agent = agent_with(send, turns=[call("send", to="ann"), call("send", to="bob"), "Done."])
    run = session.approve(session.run("Write.", agent).approvals[0]["tool_call_id"], agent)
    session.deny(run.approvals[0]["tool_call_id"], agent=agent)
    assert session.check(agent).skipped == {"send": 1}
    assert sent == ["ann"]
    assert session.check(agent, all_tools=True).same == 1
    assert sent == ["ann", "ann"]


def test_sub_agents_calls_are_checked_with_no_model_call(session):
    def family(prices, inner=("unused",), outer=("unused",)):
        return agent_with(agent_with(priced(prices), name="clerk", turns=inner), turns=outer)

    session.run("Ask.", family({"tea": 1}, [call("price", item="tea"), "1"], [call("clerk", prompt="Tea?"), "1"]))
    assert session.check(family({"tea": 1})).same == 1
    assert session.check(family({"tea": 2})).difference.session_id == session.last_run.children[0].session_id


def test_code_runs_again_in_a_new_sandbox_with_what_was_shared(session):
    cells = ["x += 1", "print(x)", "1 / 0", "import os; print(os.urandom(8))"]
    agent = agent_with(turns=[*(call("python", code=code) for code in cells), "Done."], sandbox=True)
    session.run("Count.", agent, variables={"x": 1})
    result = session.check(agent)
    assert (result.same, result.difference.input) == (3, {"code": cells[3]})
