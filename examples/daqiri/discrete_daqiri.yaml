# DAQIRI's own file, for discrete.yaml. Put in your NIC's bus address (`lspci -D`) and idle cores.
# DPDK needs huge pages (`sudo sysctl -w vm.nr_hugepages=2048`), and the NIC an MTU of 9000.
daqiri:
  cfg:
    version: 1
    stream_type: raw
    master_core: 2
    log_level: warn
    rx_meta_buffers: 4096          # Bursts in hand at once. The relay holds half at most.
    memory_regions:
      # The split falls where the payload starts: 42 bytes of network headers, and 38 of DQRI.
      # DPDK's engine drops any packet that is no longer than the first buffer.
      - {name: headers0, kind: huge, affinity: 0, num_bufs: 65536, buf_size: 80}
      - {name: headers1, kind: huge, affinity: 0, num_bufs: 65536, buf_size: 80}
      - {name: payloads0, kind: device, affinity: 0, num_bufs: 65536, buf_size: 8192}
      - {name: payloads1, kind: device, affinity: 0, num_bufs: 65536, buf_size: 8192}
    interfaces:
      - name: instrument
        address: "0000:01:00.0"
        rx:
          flow_isolation: true     # Other traffic stays with the kernel.
          queues:                  # Without timeout_us, a stream's last packets stay in DAQIRI.
            - {name: even, id: 0, cpu_core: 8, batch_size: 1024, timeout_us: 1000, memory_regions: [headers0, payloads0]}
            - {name: odd, id: 1, cpu_core: 9, batch_size: 1024, timeout_us: 1000, memory_regions: [headers1, payloads1]}
          flows:
            - {name: even, id: 0, match: {udp_dst: 4096}, action: {type: queue, id: 0}}
            - {name: odd, id: 1, match: {udp_dst: 4097}, action: {type: queue, id: 1}}
