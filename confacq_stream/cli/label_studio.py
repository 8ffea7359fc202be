import logging
import signal
from pathlib import Path

from confacq_stream.cli._command import command
from confacq_stream.cli._options import Flags, settings_options, state_option
from confacq_stream.cli._output import emit, facts
from confacq_stream.cli.label import kafka_options, model_option
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.labellers.studio.settings import BridgeSettings


@command(
    example="""
    export CONFACQ_LABEL_STUDIO_TOKEN=...
    confacq label-studio --url http://localhost:8080 --state state
    """
)
@state_option(required=False)
@model_option
@settings_options(BridgeSettings, "bridging", "Label Studio")
@kafka_options
def label_studio(
    state: Path | None,
    model: str | None,
    bridging: Flags[BridgeSettings],
    kafka: Flags[KafkaSettings],
) -> None:
    """Send open requests to Label Studio as tasks, and bring the answers back, until stopped.

    It can be stopped and started at any time, and select, replay or run can go on beside it.
    """
    settings = bridging.build()
    settings.token()

    from confacq_stream.jobs.queues import open_queue
    from confacq_stream.labellers.studio.bridge import Bridge

    logging.getLogger("confacq_stream.labellers").setLevel(logging.INFO)
    if not settings.once:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_queue(state, model, kafka.values) as queue:
        result = Bridge(queue, settings).run()
    names = {"tasks": "tasks in it", "sent": "tasks sent", "answers": "answers taken"}
    emit(result, facts({names.get(name, name): value for name, value in result.items()}))
