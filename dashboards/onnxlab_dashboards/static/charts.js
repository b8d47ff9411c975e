// Draws each chart from the figure in its data attribute. It also runs inlined in a report.

// Unless told otherwise, plotly.js offers to send a chart to its makers' cloud.
const CONFIG = {
  displayModeBar: false,
  displaylogo: false,
  showSendToCloud: false,
  plotlyServerURL: "",
  responsive: true,
};
let loading;

function plotly() {
  loading ??= window.Plotly ?? new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), {
      src: "/static/plotly/plotly.min.js",
      onload: () => resolve(window.Plotly),
      onerror: () => { loading = undefined; reject(new Error("plotly.js did not load.")); },
    });
    document.head.append(script);
  });
  return loading;
}

const charts = (root) => root.matches?.(".chart") ? [root] : root.querySelectorAll(".chart");

export async function drawCharts(root) {
  const theme = getComputedStyle(document.documentElement);
  const coloured = (key, value) => key.endsWith("color") ? theme.getPropertyValue(value) : value;
  for (const chart of charts(root)) {
    const { data, layout } = JSON.parse(chart.dataset.figure, coloured);
    const library = await plotly();
    if (!chart.isConnected) continue;
    await library.newPlot(chart, data, layout, CONFIG);
    chart.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (customdata && location.protocol !== "file:") location.assign(customdata);
    });
  }
}

export function dropCharts(root) {
  for (const chart of charts(root)) window.Plotly?.purge(chart);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(document));
// Not before every module has seen the page as the server sent it.
setTimeout(() => drawCharts(document));
