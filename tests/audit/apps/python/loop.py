"""A prompt loop. Ctrl-C ends the turn, and not the chat."""

import assistant

chat = assistant.new_chat()
while True:
    try:
        assistant.ask(chat, input("\n> "), lambda text: print(text, end="", flush=True))
    except EOFError:
        break
    except KeyboardInterrupt:
        print("Interrupted.")
    except Exception as error:
        print(f"Sorry: {error}")
