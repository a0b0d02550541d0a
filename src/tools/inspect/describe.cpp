#include "tools/inspect/describe.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/json_text.hpp"
#include "core/units.hpp"
#include "source/capture/byte_stream.hpp"

namespace headrace::inspect {
namespace {

using Json = nlohmann::ordered_json;

/// The rate between the first datagram and the last. One datagram's bytes are left out, because n
/// datagrams span only n - 1 intervals.
double gbit_of(const Flow& flow) {
  return gbit_per_second(flow.bytes - flow.bytes / flow.datagrams, flow.last - flow.first);
}

std::string describe_flow(const Flow& flow) {
  const auto& sizes = flow.sizes.all();
  std::string text = fmt::format("{} -> {}", flow.source, flow.destination);
  if (flow.ether_type) text += fmt::format(", EtherType {:#06x}", *flow.ether_type);
  if (!flow.vlans.empty()) text += fmt::format(", VLAN {}", fmt::join(flow.vlans, " and "));
  text += fmt::format(": {} packets of {} bytes", format_count(flow.datagrams), flow.sizes.mode());
  if (sizes.size() > 1)
    text += fmt::format(" mostly ({} to {})", sizes.begin()->first, sizes.rbegin()->first);
  if (const double gbit = gbit_of(flow); gbit > 0)
    text += gbit >= 0.9995 ? fmt::format(", {:.3g} Gbit/s", gbit)
                           : fmt::format(", {:.3g} Mbit/s", 1e3 * gbit);
  return text + (flow.stream ? fmt::format("; stream {}", *flow.stream + 1) : "");
}

std::string describe_outcome(const Trial::Outcome& outcome) {
  std::string text = fmt::format(
      "{} complete frames, {} incomplete, {} missing", format_count(outcome.frames.complete),
      format_count(outcome.frames.incomplete), format_count(outcome.frames.missing));
  if (outcome.lost_packets > 0)
    text += fmt::format(" (they lack about {} packets)", format_count(outcome.lost_packets));
  const PacketCounts& packets = outcome.packets;
  for (const auto& [count, what] :
       {std::pair{packets.duplicate, "duplicate packets"},
        {packets.late, "late packets"},
        {packets.stray + packets.malformed, "packets that do not fit the layout"},
        {packets.filtered, "packets filtered out"},
        {outcome.restarts, "restarts"}}) {
    if (count > 0) text += fmt::format(", {} {}", format_count(count), what);
  }
  return text;
}

std::string describe_format(const Guess& guess) {
  if (guess.is_known_format) return guess.summary;
  return guess.preset.empty() ? "unknown format; guess: " + guess.summary
                              : fmt::format("{}; preset {}", guess.summary, guess.preset);
}

std::vector<std::string> texts_of(const auto& addresses) {
  std::vector<std::string> texts;
  texts.reserve(addresses.size());
  for (const auto& address : addresses) texts.push_back(address.text());
  return texts;
}

/// The value of `from` or `group`.
std::string hosts_text(std::vector<Address> hosts) {
  std::ranges::sort(hosts, [](const Address& one, const Address& other) {
    return std::ranges::lexicographical_compare(one.host_bytes(), other.host_bytes());
  });
  const std::vector<std::string> texts = host_range_texts(hosts);
  return texts.size() == 1 ? fmt::format("{:?}", texts.front()) : fmt::format("{}", texts);
}

/// A few addresses are easier to read one by one.
std::vector<std::string> listen_texts(const std::vector<Address>& addresses) {
  constexpr std::size_t kMaxSpeltOut = 3;
  const bool ranges =
      addresses.size() > kMaxSpeltOut && std::ranges::all_of(addresses, &Address::is_multicast);
  return ranges ? range_texts(addresses) : texts_of(addresses);
}

/// Remarks on how the stream's flows were put together, as whole sentences.
std::vector<std::string> notes_on(const Stream& stream) {
  const Trial::Outcome& outcome = stream.outcome;
  std::vector<std::string> notes;
  const std::string senders = fmt::format("{}", fmt::join(texts_of(outcome.senders), ", "));
  const std::uint64_t copies =
      std::min(outcome.copies, outcome.packets.duplicate + outcome.packets.late);
  if (outcome.flows > 1 && fraction(copies, outcome.packets.received) > 0.1) {
    notes.push_back(
        fmt::format("{} packets are copies, so the flows from {} are merged as redundant paths.",
                    format_count(copies), senders));
  } else if (!stream.guess.has_part_for_each_sender &&
             outcome.senders.size() > std::max<std::size_t>(stream.destinations.size(), 1)) {
    notes.push_back(fmt::format(
        "Several senders share a destination ({}). If they are separate instruments, choose one "
        "with `source.from`, or give each a port of its own.",
        senders));
  }
  if (outcome.faults.restarts_without_pause > 0)
    notes.emplace_back(
        "A restart has no pause before it, so the counter may have wrapped instead.");
  return notes;
}

std::string lines_of(const std::vector<std::string>& items, std::string_view prefix) {
  std::string text;
  for (const std::string& item : items) text += fmt::format("{}{}\n", prefix, item);
  return text;
}

std::string describe_stream(const Stream& stream) {
  const Guess& guess = stream.guess;
  const std::string notes = lines_of(notes_on(stream), "  ");
  if (!stream.doubts.empty()) {
    return fmt::format("{}\n  The nearest guess ({}) is not to be trusted:\n{}{}",
                       guess.preset.empty()
                           ? "cannot tell its layout"
                           : fmt::format("cannot tell its frames; preset {}", guess.preset),
                       guess.summary, lines_of(stream.doubts, "  - "), notes);
  }
  return fmt::format("{}\n  Assembled as {} {}{}: {}\n{}", describe_format(guess), guess.shape,
                     name_of(guess.dtype),
                     guess.shape_comment.starts_with("Guess") ? " (a guess)" : "",
                     describe_outcome(stream.outcome), notes);
}

std::vector<YamlLine> source_lines(const Stream& stream, const std::filesystem::path& capture) {
  const PacketFilter& filter = stream.filter;
  const std::string path =
      capture == kStandardInput ? capture : std::filesystem::absolute(capture).lexically_normal();
  std::vector<YamlLine> lines{{"type: capture", ""}, {"path: " + json_text(Json(path)), ""}};
  if (filter.ether_type)
    lines.push_back({fmt::format("ethertype: {:#06x}", *filter.ether_type), ""});
  if (filter.ports.size() == 1)
    lines.push_back({fmt::format("port: {}", filter.ports.front()), ""});
  if (filter.ports.size() > 1) lines.push_back({fmt::format("port: {}", filter.ports), ""});
  if (!filter.from.empty())
    lines.push_back({"from: " + hosts_text(filter.from), "Other hosts send to this port too."});
  if (!filter.groups.empty()) lines.push_back({"group: " + hosts_text(filter.groups), ""});
  if (!filter.vlans.empty()) lines.push_back({fmt::format("vlan: {}", filter.vlans), ""});
  return lines;
}

/// Lists the other large streams, since they may carry other parts of the chosen stream's frames.
std::string other_streams(const Survey& survey) {
  std::string text;
  const Stream& chosen = survey.streams.front();
  for (const Stream& other : std::span(survey.streams).subspan(1)) {
    if (other.bytes < chosen.bytes / 10) continue;
    text += fmt::format(
        "# Another stream is not included: {} sent {} ({}).\n", format_size(other.bytes),
        other.filter.ether_type
            ? fmt::format("as EtherType {:#06x}", *other.filter.ether_type)
            : fmt::format("from {} to {}", fmt::join(texts_of(other.outcome.senders), ", "),
                          fmt::join(texts_of(other.destinations), ", ")),
        other.doubts.empty() ? describe_format(other.guess) : "layout unknown");
  }
  if (text.empty()) return text;
  return text +
         "# If those streams are parts of the same frames, take them in too, enlarge the shape,\n"
         "# and add (port - FIRST_PORT) * PART_BYTES to the position, or the like with `sender` or "
         "`group`.\n";
}

std::string live_source(const Stream& stream) {
  const PacketFilter& filter = stream.filter;
  if (filter.ether_type) {
    return fmt::format("{{type: ethernet, interface: eth1, ethertype: {:#06x}{}}}",
                       *filter.ether_type,
                       filter.vlans.empty() ? "" : fmt::format(", vlan: {}", filter.vlans));
  }
  return fmt::format("{{type: udp, listen: {}{}}}", listen_texts(stream.destinations),
                     filter.from.empty() ? "" : ", from: " + hosts_text(filter.from));
}

[[noreturn]] void decline(const Survey& survey, const std::filesystem::path& capture) {
  const Stream& stream = survey.streams.front();
  fail(
      "cannot tell the layout of {}. The nearest guess ({}) is not to be trusted:\n{}{}"
      "Write `frame` and `layout` from the instrument's manual (see docs/pipeline.md): the fields "
      "that give `frame_id` and `position`, or a packet counter as `sequence`, and where `payload` "
      "starts. A capture of several whole frames of real data may also settle it. "
      "The guess, to start from:\n{}{}",
      survey.name, describe_format(stream.guess), lines_of(stream.doubts, "  - "),
      lines_of(notes_on(stream), ""), yaml_section("source", source_lines(stream, capture)),
      stream.guess.yaml());
}

}  // namespace

std::string as_text(const Survey& survey) {
  constexpr std::size_t kMaxShown = 20;
  std::string text = fmt::format("{}: {} packets over {:.3g} s\n", survey.name,
                                 format_count(survey.packets), in_seconds(survey.duration));
  if (survey.truncated > 0)
    text +=
        fmt::format("{} packets were truncated by the snap length; record with `tcpdump -s 0`\n",
                    format_count(survey.truncated));
  if (survey.unjoined > 0)
    text += fmt::format("{} datagrams are missing an IP fragment\n", format_count(survey.unjoined));
  if (survey.flows.empty()) return text + "No UDP flows or non-IP Ethernet flows were found\n";
  text += "\nFlows\n";
  for (const Flow& flow : std::span(survey.flows).first(std::min(survey.flows.size(), kMaxShown)))
    text += "  " + describe_flow(flow) + "\n";
  if (survey.flows.size() > kMaxShown)
    text += fmt::format("  and {} smaller flows (see --json)\n",
                        format_count(survey.flows.size() - kMaxShown));
  if (survey.unlisted > 0)
    text += fmt::format("  and {} datagrams in flows beyond the limit that is tracked\n",
                        format_count(survey.unlisted));
  for (std::size_t index = 0; index < survey.streams.size(); ++index)
    text += fmt::format("\nStream {}: {}", index + 1, describe_stream(survey.streams[index]));
  return survey.streams.empty() || !survey.streams.front().doubts.empty()
             ? text
             : text + "\n--suggest prints a pipeline file for stream 1; --port chooses another.\n";
}

std::string as_json(const Survey& survey) {
  Json json{{"packets", survey.packets},   {"truncated", survey.truncated},
            {"unjoined", survey.unjoined}, {"unlisted", survey.unlisted},
            {"damaged", survey.damaged},   {"seconds", in_seconds(survey.duration)},
            {"flows", Json::array()},      {"other_flows", Json::array()},
            {"streams", Json::array()}};
  for (const Flow& flow : survey.flows) {
    Json entry{{"source", flow.source},
               {"destination", flow.destination},
               {"datagrams", flow.datagrams},
               {"bytes", flow.bytes},
               {"sizes",
                {{"least", flow.sizes.all().begin()->first},
                 {"usual", flow.sizes.mode()},
                 {"most", flow.sizes.all().rbegin()->first}}},
               {"gbit_per_s", gbit_of(flow)},
               {"vlan", flow.vlans},
               {"stream", flow.stream ? Json(*flow.stream) : Json()}};
    if (flow.ether_type) entry["ethertype"] = *flow.ether_type;
    json[flow.ether_type ? "other_flows" : "flows"].push_back(std::move(entry));
  }
  for (const auto& [filter, destinations, guess, outcome, doubts, bytes] : survey.streams) {
    json["streams"].push_back({{"preset", guess.preset.empty() ? Json() : Json(guess.preset)},
                               {"summary", guess.summary},
                               {"doubts", doubts},
                               {"ports", filter.ports},
                               {"destinations", texts_of(destinations)},
                               {"bytes", bytes},
                               {"shape", guess.shape},
                               {"dtype", name_of(guess.dtype)},
                               {"frames",
                                {{"complete", outcome.frames.complete},
                                 {"incomplete", outcome.frames.incomplete},
                                 {"missing", outcome.frames.missing}}},
                               {"packets",
                                {{"placed", outcome.packets.placed},
                                 {"lost", outcome.lost_packets},
                                 {"duplicate", outcome.packets.duplicate}}},
                               {"restarts", outcome.restarts}});
  }
  return json_text(json, 2) + "\n";
}

std::string as_pipeline(const Survey& survey, const std::filesystem::path& capture) {
  if (survey.streams.empty()) {
    reject("{} has no whole datagram to infer a layout from; {}", survey.name,
           survey.truncated > 0
               ? "record with `tcpdump -s 0`"
               : "run `inspect` without --suggest and --port to see what it contains");
  }
  const Stream& stream = survey.streams.front();
  if (!stream.doubts.empty()) decline(survey, capture);
  return fmt::format(
      "# Format found: {}.\n"
      "# With this layout, the capture gives {}.\n"
      "{}{}"
      "# Check each line that is marked as a guess against the instrument's manual.\n"
      "# Try: headrace run THIS_FILE --save frames.npy\n"
      "version: 1\n"
      "# For the live instrument, use: source: {}\n"
      "{}{}",
      describe_format(stream.guess), describe_outcome(stream.outcome),
      lines_of(notes_on(stream), "# "), other_streams(survey), live_source(stream),
      yaml_section("source", source_lines(stream, capture)), stream.guess.yaml());
}

}  // namespace headrace::inspect
