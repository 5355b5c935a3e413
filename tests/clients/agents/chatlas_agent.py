"""A chatlas chat. It has web search, and no code execution."""

import chatlas
import shop

chat = chatlas.ChatAnthropic(model=shop.MODEL)
chat.register_tool(shop.count_stock)
chat.register_tool(chatlas.tool_web_search())
for question in shop.QUESTIONS:
    answer = chat.chat(question, echo="none", stream=shop.STREAM, kwargs=shop.REQUEST)
    shop.require(chat.get_last_turn().finish_reason, "success")
    print(answer.content)
