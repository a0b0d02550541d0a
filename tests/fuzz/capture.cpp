// pcap, pcapng and gzip, link layers, IP and its fragments.
#include "source/capture/capture_datagrams.hpp"
#include "target.hpp"

void headrace::fuzz::feed(Bytes input) {
  CaptureDatagrams capture(as_file(input), {}, nullptr);
  while (capture.step()) {
    if (!capture.datagram()) continue;
    const Bytes payload = capture.datagram()->head;
    expect(std::vector(payload.begin(), payload.end()).size() <= UINT16_MAX);
  }
  expect(capture.selector().take_counts().balanced());
  static_cast<void>(capture.silence_hint());
}
