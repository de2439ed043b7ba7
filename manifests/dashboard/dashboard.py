"""Prints the Grafana dashboard as JSON. `make manifests` saves it in the chart."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
ON_NODE = '{job="chownwatch", node=~"$node"}'
IN_NAMESPACE = '{job="chownwatch", node=~"$node", namespace=~"$namespace"}'

VOLUME = "namespace, persistentvolumeclaim, volume"
CHOWN = f"{VOLUME}, pod, node"


@dataclass(frozen=True)
class Column:
    title: str
    expr: str
    unit: str


def worst(metric: str, by: str = VOLUME) -> str:
    return f"max by ({by}) ({metric}{IN_NAMESPACE})"


def gained(counter: str, by: str) -> str:
    """What a counter gained in the time range.

    Chowns are rare, so a series is often born with its only increment, which `increase` would miss.
    """
    highest = f"max_over_time({counter}[$__range])"
    return f"sum by ({by}) (clamp_min({highest} - ({counter} offset $__range or 0 * {highest}), 0))"


def query(expr: str, legend: str = "__auto") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id("A").expr(expr).legend_format(legend)


def steps(*colours: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(value, colour) for value, colour in colours]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title: str, expr: str, unit: str, warn_at: float) -> stat.Panel:
    panel = stat.Panel().title(title).datasource(SOURCE).span(6).height(4).unit(unit)
    panel.thresholds(steps((None, "green"), (warn_at, "orange"))).reduce_options(last_value())
    return panel.with_target(query(expr).instant())


def graph(title: str, expr: str, legend: str, unit: str, span: int = 12) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).datasource(SOURCE).span(span).height(8).unit(unit).min(0)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
    return panel.with_target(query(expr, legend).range())


def bars(title: str, target: prometheus.Dataquery, unit: str) -> bargauge.Panel:
    panel = bargauge.Panel().title(title).datasource(SOURCE).span(8).height(9).unit(unit).min(0)
    panel.thresholds(steps((None, "blue"))).reduce_options(last_value()).no_value("None in this range")
    return panel.orientation(options.VizOrientation.HORIZONTAL).with_target(target)


def listing(title: str, columns: list[Column]) -> table.Panel:
    """A row for each set of labels and a query for each column, sorted by the first column."""
    panel = table.Panel().title(title).datasource(SOURCE).span(24).height(8).filterable(True)
    names = {"persistentvolumeclaim": "claim", "volume": "inline volume"}
    for letter, column in zip("ABCDEFGH", columns, strict=False):
        panel.with_target(query(column.expr).ref_id(letter).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(column.title, [model.DynamicConfigValue("unit", column.unit)])
        names[f"Value #{letter}"] = column.title
    organize = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
    return panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])


def under_way() -> table.Panel:
    columns = [
        Column("Elapsed", worst("chownwatch_chown_elapsed_seconds", CHOWN), "s"),
        Column("Progress", worst("chownwatch_chown_progress_ratio", CHOWN), "percentunit"),
        Column("Time left", worst("chownwatch_chown_remaining_seconds", CHOWN), "s"),
        Column("Blocks the pod", worst("chownwatch_chown_blocking", CHOWN), "bool_yes_no"),
    ]
    gauge = {"custom.cellOptions": {"type": "gauge"}, "min": 0, "max": 1}
    properties = [model.DynamicConfigValue(key, value) for key, value in gauge.items()]
    panel = listing("Chowns under way", columns).thresholds(steps((None, "blue")))
    return panel.override_by_name("Progress", properties)


def by_forecast() -> table.Panel:
    # Each node has its own basis for a shared volume, and `topk` keeps one so that the join is unambiguous.
    about = f"topk by ({VOLUME}) (1, chownwatch_volume_info{IN_NAMESPACE})"
    described = f"* on ({VOLUME}) group_left (workload, policy, basis, storage_class) {about}"
    metrics = [
        ("Next start", "predicted_chown_seconds", "s"),
        ("Low", "predicted_chown_low_seconds", "s"),
        ("High", "predicted_chown_high_seconds", "s"),
        ("Full chown", "full_chown_seconds", "s"),
        ("Last chown", "last_chown_seconds", "s"),
        ("Entries", "entries", "short"),
    ]
    columns = [
        Column(title, f"{worst(f'chownwatch_volume_{name}')} {described}", unit)
        for title, name, unit in metrics
    ]
    note = "Next start counts containers' walks too. A basis of `assumed` is a guess at the rate."
    return listing("Volumes by forecast", columns).description(note).height(10)


def add_now(board: dashboard.Dashboard) -> None:
    blocked = f"count({worst('chownwatch_chown_blocking', 'namespace, pod')} == 1) or vector(0)"
    slowest = f"max({worst('chownwatch_volume_predicted_chown_seconds')})"
    ineffective = f"sum({worst('chownwatch_volume_policy_ineffective')}) or vector(0)"
    hung = f"sum({worst('chownwatch_volume_hung')}) or vector(0)"
    board.with_row(dashboard.Row("Now"))
    board.with_panel(figure("Pods waiting for a chown", blocked, "none", 1))
    board.with_panel(figure("Slowest next start", slowest, "s", 60))
    board.with_panel(figure("OnRootMismatch ineffective", ineffective, "none", 1))
    board.with_panel(figure("Hung volumes", hung, "none", 1))
    board.with_panel(under_way())


def add_forecast(board: dashboard.Dashboard) -> None:
    name = "{{namespace}}/{{persistentvolumeclaim}}{{volume}}"
    entries, forecast = worst("chownwatch_volume_entries"), worst("chownwatch_volume_predicted_chown_seconds")
    board.with_row(dashboard.Row("The next start"))
    board.with_panel(by_forecast())
    board.with_panel(graph("Entry growth, ten largest", f"topk(10, {entries})", name, "short"))
    board.with_panel(graph("Forecast, ten slowest", f"topk(10, {forecast})", name, "s"))


def add_cost(board: dashboard.Dashboard) -> None:
    lost = gained(
        f"chownwatch_workload_chown_seconds_total{IN_NAMESPACE}", "namespace, workload_kind, workload"
    )
    ranked = query(f"sort_desc(topk(10, {lost} > 0))", "{{namespace}}/{{workload}}").instant()
    buckets = query(gained(f"chownwatch_chown_duration_seconds_bucket{ON_NODE}", "le"), "{{le}}")
    seconds, count = (
        gained(f"chownwatch_volume_setup_duration_seconds_{part}{ON_NODE}", "phase")
        for part in ("sum", "count")
    )
    phases = query(f"{seconds} / ({count} > 0)", "{{phase}}").instant()
    board.with_row(dashboard.Row("Paid in this time range"))
    board.with_panel(bars("Time lost by workload", ranked, "s"))
    board.with_panel(
        bars("Chowns by duration", buckets.format(PromQueryFormat.HEATMAP).range(), "none")
        .description("Chowns in all namespaces, by the upper bound of their duration in seconds.")
        .max_data_points(20)
    )
    board.with_panel(
        bars("Mean set-up time by phase", phases, "s").description(
            "All namespaces. `publish` leaves out the chown. Most phases need the kubelet at --v=2."
        )
    )


def add_health(board: dashboard.Dashboard) -> None:
    def flag(title: str, metric: str, key: str, value: str) -> Column:
        return Column(title, f'min by (node) ({metric}{ON_NODE[:-1]}, {key}="{value}"}})', "bool_yes_no")

    agents = [
        Column("Down", f"1 - max by (node) (up{ON_NODE})", "bool_yes_no"),
        flag("Reads the log", "chownwatch_source_up", "source", "log"),
        flag("Reads the API", "chownwatch_source_up", "source", "api"),
        flag("Reads volumes", "chownwatch_source_up", "source", "volumes"),
        flag("Landlock", "chownwatch_sandbox_active", "layer", "landlock"),
        flag("seccomp", "chownwatch_sandbox_active", "layer", "seccomp"),
    ]
    memory = f"topk(10, max by (node) (process_resident_memory_bytes{ON_NODE}))"
    processor = f"topk(10, sum by (node) (rate(process_cpu_seconds_total{ON_NODE}[$__rate_interval])))"
    events = f"sum by (result) (increase(chownwatch_events_total{ON_NODE}[$__rate_interval]))"
    board.with_row(dashboard.Row("Agent health"))
    board.with_panel(listing("Agents", agents))
    board.with_panel(graph("Memory", memory, "{{node}}", "bytes", 8))
    board.with_panel(graph("CPU, share of a core", processor, "{{node}}", "percentunit", 8))
    board.with_panel(graph("Events", events, "{{result}}", "short", 8))


def choice(label: str, series: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(label).label(label.capitalize()).datasource(SOURCE)
    variable.query(f"label_values({series}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variable.multi(True).include_all(True).all_value(".*").sort(model.VariableSort.ALPHABETICAL_ASC)
    return variable.current(model.VariableOption(selected=True, text="All", value="$__all"))


def build() -> model.Dashboard:
    board = dashboard.Dashboard("chownwatch").uid("chownwatch").tags(["kubernetes", "storage"])
    board.description("What the kubelet's fsGroup chown costs now, and will cost at the next start.")
    board.time("now-24h", "now").refresh("30s").tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(choice("namespace", "chownwatch_volume_info"))
    board.with_variable(choice("node", 'up{job="chownwatch"}'))
    for add in (add_now, add_forecast, add_cost, add_health):
        add(board)
    return board.build()


if __name__ == "__main__":
    print(JSONEncoder(indent=2, sort_keys=True).encode(build()))
