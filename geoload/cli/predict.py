"""`geoload predict`."""

import atexit
import gc
import json
from typing import Any

from geoload.cli.output import print_text
from geoload.prediction.exported import load_exported_model
from geoload.prediction.predict import predict
from geoload.utils.formatting import format_count


def run_predict(
    model_path: str,
    source: list[str],
    output_directory: str,
    *,
    precision: str,
    batch_size: int,
    device: str | None,
    predict_options: dict[str, Any],
    as_json: bool,
) -> None:
    """Run an exported model over `source`.

    `predict_options` are keyword arguments of `geoload.predict`. One that is None takes the export's value, or else the
    default.
    """
    atexit.unregister(gc.freeze)  # Triton reports frozen objects as leaks when the process exits.
    export_options = load_exported_model(model_path, device, precision, batch_size)
    provided_options = {name: value for name, value in predict_options.items() if value is not None}
    map_paths = predict(source=source, out=output_directory, **(export_options | provided_options))
    if as_json:
        print(json.dumps({"maps": [str(path) for path in map_paths]}))
    else:
        print_text(f"{format_count(len(map_paths), 'map')} in {output_directory}.")
