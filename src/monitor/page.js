// Names come from peers, so everything reaches the page through textContent.
import { showFrame } from "./frame.js";

const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const brief = (number) => String(Number(number.toPrecision(3)));
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);

function fillTable(id, headings, rows) {
  const line = (tag, cells) => {
    const row = document.createElement("tr");
    for (const cell of cells) {
      const text = typeof cell === "number" ? count(cell) : cell;
      row.appendChild(document.createElement(tag)).textContent = text;
    }
    return row;
  };
  byId(id).replaceChildren(line("th", headings), ...rows.map((cells) => line("td", cells)));
}

// Each point is [x from 0 to 1, value].
function drawChart(canvas, points, { high, stroke, left, right }) {
  const pen = canvas.getContext("2d");
  const [top, bottom] = [30, canvas.height - 30];
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.font = "22px sans-serif";
  pen.fillStyle = colour("--dim");
  pen.textAlign = "left";
  pen.fillText(brief(high), 0, 20);
  pen.fillText(left, 0, canvas.height - 4);
  pen.textAlign = "right";
  pen.fillText(right, canvas.width, canvas.height - 4);
  pen.fillStyle = "#2a3442";
  for (const y of [top, bottom]) pen.fillRect(0, y, canvas.width, 2);
  pen.strokeStyle = colour(stroke);
  pen.lineWidth = 3;
  pen.lineJoin = "round";
  pen.beginPath();
  for (const [x, value] of points) {
    pen.lineTo(x * canvas.width, bottom - (value / high) * (bottom - top));
  }
  pen.stroke();
}

function showCharts(history) {
  const end = history.at(-1).time;
  const span = Math.max(end - history[0].time, 30);
  const chart = (id, stroke, least, value) => {
    const points = history.slice(1).map((now, i) => [1 - (end - now.time) / span, value(now, history[i])]);
    const high = Math.max(least, ...points.map(([, y]) => y));
    drawChart(byId(id), points, { high, stroke, left: `${count(span)} s ago`, right: "now" });
  };
  // Two moments can lie close together at the start.
  const seconds = (now, before) => Math.max(now.time - before.time, 0.5);
  chart("speed", "--line", 0.001, (now, before) => (8e-9 * (now.bytes - before.bytes)) / seconds(now, before));
  chart("losses", "--bad", 1, (now, before) => now.newly_lost / seconds(now, before));
  chart("pool", "--warn", 100, (now) => 100 * now.pool);
}

function showFlow({ history, health, stream, report }) {
  const now = history.at(-1);
  const before = history.at(-3) ?? history[0];
  const { incomplete, vetoed, merged } = report.frames;
  const damage = `${count(incomplete)} incomplete, ${report.restarts} restart(s)`;
  const work = `${stream.stages.join(", ") || "no stages"} on ${report.device}`;
  const dropped = vetoed + merged > 0 ? `; ${count(vetoed)} vetoed, ${count(merged)} merged` : "";
  const steps = {
    receive: ["packets", "dropped by the kernel", `${report.ports.length} port(s)`],
    assemble: ["frames", "frames lost", damage],
    process: ["frames", "packets found no buffer", work + dropped],
    deliver: ["frames", "frames lost", `${stream.dtype} ${stream.shape.join(" x ")}`],
  };
  // Frames that come finished are not assembled, so they count as received.
  if (report.from_frames) steps.receive = ["frames", "frames lost", damage, "assemble"];
  byId("assemble").hidden = byId("packets").hidden = report.from_frames;
  byId("process").querySelector(".loss").hidden = report.from_frames;
  for (const [name, [unit, loss, detail, totals = name]] of Object.entries(steps)) {
    const part = (kind) => byId(name).querySelector(kind);
    const [passed, lost] = now[totals];
    part(".rate").textContent = `${count((passed - before[totals][0]) / (now.time - before.time || 1))} ${unit}/s`;
    part(".loss").textContent = `${count(lost)} ${loss}`;
    part(".loss").classList.toggle("lossy", lost > 0);
    part(".detail").textContent = detail;
    byId(name).classList.toggle("bottleneck", health.bottleneck === name);
  }
  const share = (i) => Math.min((now.busy[i] - (before.busy[i] ?? 0)) / (now.time - before.time || 1), 1);
  byId("timed").hidden = report.stages.length === 0;
  fillTable("stages", ["Stage", "Busy, %", ""],
    report.stages.map(({ name }, i) => [name, 100 * share(i), name === health.stage ? "the bottleneck" : ""]));
}

function showAcquisition({ latest, done, failed }) {
  byId("acquisition").hidden = !latest;
  if (!latest) return;
  const part = (kind) => byId("acquisition").querySelector(kind);
  const { expected, complete, incomplete, missing, discarded, written, dropped } = latest.frames;
  const counted = complete + incomplete + missing;
  const lost = missing + discarded + dropped;
  const metadata = JSON.stringify(latest.metadata);
  part("h2").textContent = `Acquisition ${latest.id} is ${latest.state} (${count(done)} done and ${count(failed)} failed so far)`;
  part(".rate").textContent = `${count(counted)}${expected > 0 ? ` of ${count(expected)}` : ""} frames` +
    (latest.file ? `, ${count(written)} written to ${latest.file}` : "");
  part("progress").hidden = expected === 0;
  part("progress").value = counted / (expected || 1);
  part(".loss").textContent = `${count(lost)} frames lost, ${count(incomplete)} incomplete${latest.error ? `; ${latest.error}` : ""}`;
  part(".loss").classList.toggle("lossy", lost > 0 || latest.error !== "");
  part(".detail").textContent = metadata === "{}" ? "" : metadata.slice(0, 500);
}

function showTables({ connections, groups, ports }) {
  const path = (c) => `${c.path.transport}, ${c.path_detail.movement}. ${c.path_detail.why_slow}`;
  fillTable("consumers", ["Consumer", "Group", "Path"], connections.map((c) => [c.consumer, c.group, path(c)]));
  fillTable("groups", ["Group", "Delivered", "Too slow", "No consumer", "Unconfirmed", "Declined"],
    Object.entries(groups).map(([name, g]) => [name, g.delivered, g.no_credit, g.no_consumer, g.unconfirmed, g.declined]));
  fillTable("ports", ["Port", "Received", "Placed", "Kernel drops", "Frames behind"],
    ports.map(({ name, packets: p, frames_behind }) => [name, p.received, p.placed, p.lost_before_receive, frames_behind]));
}

function showVerdict(state, text) {
  byId("verdict").className = document.body.className = state;
  byId("verdict").textContent = text;
  document.title = `${state.replace("_", " ")} - Headrace`;
}

const ask = (path, headers = {}) => fetch(path, { headers, signal: AbortSignal.timeout(5000) });

async function refreshFrame(stream) {
  const password = String.fromCharCode(...new TextEncoder().encode(`:${byId("token").value}`));
  const answer = await ask("page/frame", { Authorization: `Basic ${btoa(password)}` });
  byId("locked").hidden = answer.ok;
  if (!answer.ok) byId("caption").textContent = "Frames are shown to those who have the relay's token";
  const frame = answer.ok && (await answer.json());
  if (frame) showFrame(frame, stream.stages);
}

async function refresh() {
  try {
    const status = await (await ask("page/status")).json();
    byId("name").textContent = status.stream.name;
    byId("notes").textContent = status.report.notes.join("; ");
    showVerdict(status.health.state, status.health.text);
    showAcquisition(status.report.acquisitions);
    showFlow(status);
    showCharts(status.history);
    showTables(status.report);
    await refreshFrame(status.stream);
  } catch {
    showVerdict("gone", "The relay does not answer. The figures below are out of date");
  }
  setTimeout(refresh, 1000);
}

// A + in a base64 token must not be decoded as a space.
byId("token").value = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "";
refresh();
