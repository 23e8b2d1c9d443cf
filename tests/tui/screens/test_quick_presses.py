import asyncio

from textual.app import App

from localagent.tui.first_run.step import buttons


def test_a_set_up_button_takes_a_second_press_at_once():
    presses = []

    class Two(App):
        def compose(self):
            yield buttons(go="Continue")

        def on_button_pressed(self):
            presses.append(1)

    async def use():
        async with Two().run_test() as pilot:
            button = pilot.app.query_one("#go")
            button.action_press()
            button.action_press()
            await pilot.pause()

    asyncio.run(use())
    assert len(presses) == 2
