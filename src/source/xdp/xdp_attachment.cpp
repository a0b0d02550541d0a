#include "source/xdp/xdp_attachment.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "source/xdp/xdp_checks.hpp"

namespace headrace {
namespace {

// The kernel frees a queue a little after the process that had it has ended.
constexpr Duration kQueueReleaseTime = 3s;

std::uint64_t excess(std::uint64_t value, std::uint64_t over) {
  return value - std::min(value, over);
}

XdpProgram::Options program_options(std::uint32_t queues, unsigned mtu) {
  const Chunking chunking(mtu);
  return {queues, mtu > Chunking::kSingleBufferMtu,
          chunking.multi_buffer ? std::nullopt : std::optional(chunking.room())};
}

}  // namespace

XdpAttachment::XdpAttachment(XdpOptions options, MemoryKind memory, std::size_t bytes_per_queue)
    : options_(std::move(options)),
      link_(options_.interface),
      nic_(link_.name),
      chunking_(link_.mtu),
      program_(options_.filter, program_options(options_.threads, link_.mtu)) {
  if (options_.threads > nic_.queues) {
    reject(
        "the source has {0} threads, but {1} has {2} receive queue(s), and each thread reads one; "
        "set source.threads to {2}, or run: sudo ethtool -L {1} combined {0}",
        options_.threads, link_.name, nic_.queues);
  }
  for (std::uint32_t queue = 0; queue < options_.threads; ++queue)
    sockets_.push_back(std::make_shared<XdpSocket>(memory, bytes_per_queue, chunking_));
}

void XdpAttachment::attach() {
  const bool wants_zero_copy = options_.mode != XdpOptions::Mode::copy;
  const std::string why_generic = attach_program();
  std::string why_copy = why_generic;
  std::uint32_t zero_copy_queues = 0;
  for (std::uint32_t queue = 0; queue < options_.threads; ++queue) {
    const bool tries = wants_zero_copy && why_copy.empty();
    const std::string why_not = bind_socket(queue, tries);
    if (tries) why_copy = why_not;
    if (tries && why_not.empty()) ++zero_copy_queues;
    program_.add_socket(queue, sockets_[queue]->descriptor());
  }
  drops_at_start_ = InterfaceDrops::of(link_.name);
  if (options_.promiscuous) {
    promiscuous_ = make_packet_socket();
    make_promiscuous(promiscuous_, link_);
  }
  memberships_ = Memberships(options_.filter.groups, options_.filter.from, link_.name);

  const std::string subject = fmt::format("xdp on {}, {} queue(s)", link_.name, options_.threads);
  if (!why_generic.empty()) {
    log::warn("{}: generic copy mode, the slowest, because {}", subject, why_generic);
  } else if (!wants_zero_copy) {
    log::info("{}: copy mode, as source.mode asks", subject);
  } else if (why_copy.empty()) {
    log::info("{}: zero-copy mode, which its driver ({}) supports", subject, nic_.driver);
  } else {
    log::warn("{}: copy mode{}, because {}", subject,
              zero_copy_queues > 0 ? fmt::format(" from queue {} on", zero_copy_queues) : "",
              why_copy);
  }
  for (const doctor::Finding& risk : xdp_risks(options_, link_, nic_))
    log::warn("{}; run: {}", risk.message, risk.fix);
}

std::string XdpAttachment::attach_program() {
  const auto refuse_if_taken = [&](int error) {
    if (error != EBUSY && error != EEXIST) return;
    reject(
        "{0} has an XDP program already, and can have only one. If it is another relay's, stop "
        "that or use an ethernet source; `ip link show {0}` names it",
        link_.name);
  };
  attached_ = bpf::attach_xdp(program_.descriptor(), link_.index, true);
  if (attached_) return {};
  const int error = errno;
  refuse_if_taken(error);
  std::string why =
      nic_.xdp && nic_.xdp->native
          ? fmt::format("its driver ({}) refuses XDP here, where the MTU is {} ({})", nic_.driver,
                        link_.mtu, errno_text(error))
          : fmt::format("its driver ({}) does not run XDP ({})", nic_.driver, errno_text(error));
  refuse_if_zero_copy_is_required(why);
  attached_ = bpf::attach_xdp(program_.descriptor(), link_.index, false);
  if (attached_) return why;
  refuse_if_taken(errno);
  reject("cannot attach an XDP program to {}: {}. That needs Linux 5.9; or use an ethernet source",
         link_.name, errno_text());
}

std::string XdpAttachment::bind_socket(std::uint32_t queue, bool zero_copy) {
  int error = 0;
  for (const Time deadline = now() + kQueueReleaseTime;
       (error = sockets_[queue]->bind(link_.index, queue, zero_copy)) == EBUSY && now() < deadline;)
    std::this_thread::sleep_for(10ms);
  if (error == 0) return {};
  if (error == EBUSY)
    reject("queue {} of {} has another program's AF_XDP socket; stop that", queue, link_.name);
  if (!zero_copy && error == EINVAL && chunking_.multi_buffer) {
    reject(
        "AF_XDP takes frames as long as the MTU of {0} on {1} only since Linux 6.6; use an "
        "ethernet source, or run: sudo ip link set {1} mtu {2}",
        link_.mtu, link_.name, Chunking::kSingleBufferMtu);
  }
  if (!zero_copy) {
    reject("cannot bind to queue {} of {}: {}; use an ethernet source", queue, link_.name,
           errno_text(error));
  }
  std::string why = why_no_zero_copy(link_, nic_);
  if (why.empty()) {
    why = fmt::format("its driver ({}) refuses zero-copy ({}); `dmesg` may say why", nic_.driver,
                      errno_text(error));
  }
  refuse_if_zero_copy_is_required(why);
  bind_socket(queue, false);
  return why;
}

void XdpAttachment::refuse_if_zero_copy_is_required(const std::string& why_not) const {
  if (options_.mode != XdpOptions::Mode::zero_copy) return;
  reject("source.mode is zero-copy, but {} cannot give that, because {}; set source.mode: auto",
         link_.name, why_not);
}

std::uint64_t XdpAttachment::new_losses(bool ask_interface) {
  // The interface is read first, since the counts that are taken from its own rise earlier.
  const InterfaceDrops drops = ask_interface ? InterfaceDrops::of(link_.name) : InterfaceDrops();
  const XdpProgram::Counts before = std::exchange(counts_, program_.counts());
  if (before.unread == 0 && counts_.unread > 0) {
    log::warn("packets arrive on queue {} of {}, which no thread reads, and are lost; run: {}",
              counts_.last_unread_queue, link_.name, how_to_steer(options_));
  }
  if (before.too_long == 0 && counts_.too_long > 0) {
    log::warn(
        "packets on {} are longer than the {} bytes that its MTU of {} called for when the relay "
        "started, and are lost; raise the MTU and start the relay again, or if the sender is on "
        "this machine, have it send without UDP_SEGMENT",
        link_.name, chunking_.room(), link_.mtu);
  }
  if (before.no_headroom == 0 && counts_.no_headroom > 0) {
    log::warn(
        "the driver of {} leaves no room for a stamp before its packets, so they are lost; use an "
        "ethernet source",
        link_.name);
  }
  const std::uint64_t at_interface =
      ask_interface ? excess(interface_losses(drops), interface_losses_) : 0;
  if (interface_losses_ == 0 && at_interface > 0) {
    log::warn(
        "{0} drops packets before XDP sees them. If they exceed its MTU of {1}, raise that and "
        "start the relay again; `ip -s -s link show {0}` has the causes",
        link_.name, link_.mtu);
  }
  interface_losses_ += at_interface;
  return counts_.dropped() - before.dropped() + at_interface;
}

std::uint64_t XdpAttachment::interface_losses(const InterfaceDrops& drops) const {
  // `dropped` may count again what the program and the sockets have dropped.
  std::uint64_t explained = counts_.dropped() + counts_.unknown_protocol;
  for (const auto& queue : sockets_) {
    const xdp_statistics counts = queue->statistics();
    explained += counts.rx_dropped + counts.rx_ring_full;
  }
  return excess(drops.missed, drops_at_start_.missed) +
         excess(drops.errors, drops_at_start_.errors) +
         excess(drops.dropped, drops_at_start_.dropped + explained);
}

}  // namespace headrace
