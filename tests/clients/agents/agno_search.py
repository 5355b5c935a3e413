"""An Agno agent, with web search and an ordinary tool."""

from agno.agent import Agent
from agno.models.anthropic import Claude
from shop import MODEL, QUESTIONS, WEB_SEARCH, count_stock

(question,) = QUESTIONS
agent = Agent(model=Claude(id=MODEL, max_tokens=1024), tools=[WEB_SEARCH, count_stock])
print(agent.run(question).content)
