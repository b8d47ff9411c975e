"""Python code that opens a session as a probe does. Each `request` is from `load_request`."""

from collections.abc import Iterator
from typing import Any

from onnxlab.probe.enum_names import EXECUTION_MODES, LEVELS
from onnxlab.runtimes.sessions import AUTOMATIC_THREADS, has_automatic_threads
from onnxlab.schema.wording import printable


def comment(text: str) -> str:
    return f"# {printable(text)}"


def _session_option(key: str, value: str) -> str:
    if "." in key:
        return f"options.add_session_config_entry({key!r}, {value!r})"
    if key == "execution_mode":
        return f"options.execution_mode = ort.ExecutionMode.{EXECUTION_MODES[value]}"
    return f"options.{key} = {int(value) if key.endswith('_threads') else value == '1'}"


def _plugin_code(
    module: str, kind: str | None, number: int, options: dict[str, str]
) -> Iterator[str]:
    yield f"plugin = importlib.import_module({module!r})"
    yield "ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())"
    yield "devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]"
    if kind:
        yield f"devices = [d for d in devices if d.device.type.name == {kind!r}]"
    yield f"options.add_provider_for_devices([devices[{number}]], {options!r})"


def needed_imports(request: dict[str, Any]) -> list[str]:
    needed = {
        "contextlib": request.get("preload_modules"),
        "importlib": "plugin" in request or request["custom_ops"],
        "os": request.get("environment") or request.get("cache"),
    }
    return [f"import {name}" for name in needed if needed[name]]


def _opening(file_name: str, arguments: str, compiled: str | None = None) -> Iterator[str]:
    if compiled and file_name.lower().endswith(".onnx"):
        yield f"path = {compiled!r}"
        yield "if not os.path.exists(path):"
        yield "    options.add_session_config_entry('ep.context_enable', '1')"
        yield "    options.add_session_config_entry('ep.context_file_path', path)"
        yield f"    path = {file_name!r}"
        yield f"session = ort.InferenceSession(path, {arguments})"
    elif file_name.lower().endswith((".onnx", ".ort")):
        yield f"session = ort.InferenceSession({file_name!r}, {arguments})"
    else:
        yield comment(f"Open each graph of {file_name} with this.")
        yield f"def open_session(path):\n    return ort.InferenceSession(path, {arguments})"


def option_lines(request: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that set the level, the threads and the session's options."""
    yield "options = ort.SessionOptions()"
    level = LEVELS[request["level"]]
    yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}"
    if not has_automatic_threads(request["session_options"]):
        yield f"options.intra_op_num_threads = {request['threads']}"
    for key, value in request["session_options"].items():
        yield from [_session_option(key, value)] * (key not in AUTOMATIC_THREADS)


def session_code(request: dict[str, Any], file_name: str) -> Iterator[str]:
    """Yield the lines that open a model's file as `session`, with onnxruntime imported as `ort`."""
    for name, value in request.get("environment", {}).items():
        yield f"os.environ[{name!r}] = {value!r}"
    if cache := request.get("cache"):
        yield "# The provider keeps what it compiles here, and may not notice a change. Empty it"
        yield "# when the model, onnxruntime, the driver or the device changes."
        yield f"os.makedirs({cache!r}, exist_ok=True)"
    yield from option_lines(request)
    for library in request["custom_ops"]:
        module = f"importlib.import_module({library!r}).get_library_path()"
        path = module if library.isidentifier() else repr(library)
        yield f"options.register_custom_ops_library({path})"
    if plugin := request.get("plugin"):
        yield from _plugin_code(**plugin, options=request["options"])
        yield from _opening(file_name, "options", request.get("compiled"))
        return
    chain = {request["provider"]: request["options"], **request.get("fallbacks", {})}
    if request["preload_dlls"]:
        yield "ort.preload_dlls()"
    for module in request.get("preload_modules", ()):
        yield "with contextlib.suppress(ModuleNotFoundError):"
        yield f"    import {module}  # It loads its libraries, if pip has installed them."
    yield f"providers = {[(name, own) if own else name for name, own in chain.items()]!r}"
    yield from _opening(file_name, "options, providers=providers", request.get("compiled"))
