"""The interactive explorer widget, which redraws all its output whenever a control changes."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import ipywidgets as widgets

from ai_foundations.memory import (
    GPUS,
    PRESETS,
    Estimate,
    Gpu,
    Model,
    Plan,
    Workload,
    estimate,
    load_model,
    parse_config,
)
from ai_foundations.replay.workload import ALL_LINEAR
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.explore import controls
from ai_foundations.visuals.explore.controls import CHOICES, UNSET, choices_for, idle_options
from ai_foundations.visuals.explore.results import (
    MOST_PLANS,
    SEARCHING,
    Advice,
    advise,
    checked_size,
    command,
    plan_html,
    quick_result,
    refusal,
    result,
)
from ai_foundations.visuals.notebook import BackgroundWork

_PASTED = "your pasted config"
_parse_once = lru_cache(maxsize=2)(parse_config)


class AdviceView:
    """The advice, with a button beside each plan."""

    def __init__(self) -> None:
        self.plans: Sequence[Plan] = ()
        self.buttons = [
            widgets.Button(
                description=f"Try way {n + 1}", layout={"flex": "0 0 auto", "width": "auto"}
            )
            for n in range(MOST_PLANS)
        ]
        self._opening, self._closing = widgets.HTML(), widgets.HTML()
        self._rows = [
            widgets.HBox([button, widgets.HTML(layout={"flex": "1 1 0", "margin": "0 0 0 8px"})])
            for button in self.buttons
        ]
        self.box = widgets.VBox([self._opening, *self._rows, self._closing])

    def show(self, advice: Advice) -> None:
        self.plans = advice.plans
        self._opening.value, self._closing.value = advice.opening_html, advice.closing_html
        for index, row in enumerate(self._rows):
            is_used = index < len(advice.plans)
            row.children[1].value = plan_html(advice.plans[index]) if is_used else ""
            row.layout.display = None if is_used else "none"


class Explorer:
    """The live view. `box` is the widget to show."""

    def __init__(
        self, model: Model, source: str, gpu: Gpu, workload: Workload, advice: Advice
    ) -> None:
        self._given = {source: model}
        self._before_paste, self._pasted = source, ""
        self._choose_all(workload)
        self._model = controls.menu(
            "Model", list(dict.fromkeys([*PRESETS, source, _PASTED])), source
        )
        self._gpu = controls.menu("GPU", list((GPUS | {gpu.name: gpu}).items()), gpu)
        self._controls = {name: controls.control_for(choice) for name, choice in CHOICES.items()}
        self._paste_box = widgets.Textarea(
            placeholder="Paste the whole of a config.json here", rows=6, layout={"width": "auto"}
        )
        self._result, self._advice, self._command = widgets.HTML(), AdviceView(), widgets.HTML()
        self._search = BackgroundWork()
        self._showing = False
        self._redraw(advice)

        self._model.observe(self._choose_model, "value")
        self._gpu.observe(lambda _: self._redraw(), "value")
        for name, control in self._controls.items():
            control.observe(partial(self._choose, name), "value")
        self._paste_box.observe(self._paste, "value")
        for index, button in enumerate(self._advice.buttons):
            button.on_click(partial(self._try_plan, index))
        left = controls.arranged([self._model, self._gpu], self._controls, self._paste_box)
        right = widgets.VBox(
            [self._result, self._advice.box, self._command],
            layout={"flex": "1 1 380px", "max_width": "52em"},
        )
        self.box = widgets.HBox([left, right], layout={"flex_flow": "row wrap"})

    def _choose_all(self, workload: Workload) -> None:
        # An idle control does not show its value, so the values are kept here.
        self._chosen = workload.options()
        self._chosen["lora_targets"] = workload.lora_targets or ALL_LINEAR

    def _choose(self, name: str, change: Any) -> None:
        # A change may have been on its way while its control was being disabled.
        if not self._showing and not self._controls[name].disabled:
            self._chosen[name] = None if change.new == UNSET else change.new
            self._redraw()

    def _try_plan(self, index: int, _button: Any) -> None:
        # A second click may arrive after the first has made the workload fit.
        if index < len(self._advice.plans):
            # The plan was made without the values of idle controls, which it might bring back.
            self._choose_all(Workload(**self._in_use | self._advice.plans[index].options))
            self._redraw()

    def _choose_model(self, change: Any) -> None:
        # The box is empty under any other model, so that pasting the same text is a change.
        self._showing = True
        try:
            self._paste_box.value = self._pasted if change.new == _PASTED else ""
        finally:
            self._showing = False
        self._redraw()

    def _paste(self, change: Any) -> None:
        """Text in the box makes it the model. An empty box brings back the model before it."""
        if self._showing:
            return
        self._pasted = change.new
        if self._model.value != _PASTED:
            self._before_paste = self._model.value
        wanted = _PASTED if change.new.strip() else self._before_paste
        if wanted == self._model.value:
            self._redraw()
        self._model.value = wanted

    def _chosen_model(self) -> Model:
        source, text = self._model.value, self._pasted
        if source != _PASTED:
            return self._given.get(source) or load_model(source)
        if not text.strip():
            raise InputError('Open "Your own config.json" and paste a config into its box.')
        return checked_size(_parse_once(text, _PASTED, self._chosen["text_only"]))

    def _show_controls(self, model: Model | None) -> None:
        """Sets each control to what is chosen, and works out the options that are in use."""
        idle = idle_options(model, self._chosen)
        self._showing = True
        try:
            for name, choice in choices_for(model).items():
                controls.show(self._controls[name], choice, self._chosen[name], idle.get(name))
        finally:
            self._showing = False
        defaults = Workload(attention="eager").options()  # idle only where there is no sdpa
        self._in_use = self._chosen | {name: defaults[name] for name in idle}

    def _redraw(self, advice: Advice | None = None) -> None:
        """Redraws everything. With no `advice`, that and the exact need follow after a rest."""
        self._search.cancel()
        try:
            model = self._chosen_model()
        except InputError as error:
            self._show_controls(None)
            self._refuse(error)
            return
        self._show_controls(model)
        try:
            step = estimate(model, self._gpu.value, **self._in_use)
        except InputError as error:
            self._refuse(error)
            return
        self._advice.show(advice or SEARCHING)
        source = "config.json" if self._model.value == _PASTED else self._model.value
        self._command.value = command(step, source)
        self._result.value = result(step) if advice else quick_result(step)
        if not advice:
            self._search.start(partial(result, step), partial(self._show_need, step))

    def _show_need(self, step: Estimate, html: str) -> None:
        self._result.value = html
        self._search.start(partial(advise, step), self._advice.show)

    def _refuse(self, error: InputError) -> None:
        self._advice.show(Advice())
        self._result.value, self._command.value = refusal(str(error)), ""
