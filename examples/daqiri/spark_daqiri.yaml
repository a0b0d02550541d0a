# DAQIRI's own file, for spark.yaml. Put in your NIC's bus address (`lspci -D`) and idle cores.
# DPDK needs huge pages (`sudo sysctl -w vm.nr_hugepages=2048`), and the NIC an MTU of 9000.
daqiri:
  cfg:
    version: 1
    stream_type: raw
    master_core: 2
    log_level: warn
    rx_meta_buffers: 4096          # Bursts in hand at once. The relay holds half at most.
    memory_regions:
      # Whole frames: 42 bytes of network headers, 38 of DQRI and 8,192 of payload.
      - {name: packets, kind: host_pinned, affinity: 0, num_bufs: 65536, buf_size: 8320}
    interfaces:
      - name: instrument
        address: "0000:01:00.0"
        rx:
          flow_isolation: true     # Other traffic stays with the kernel.
          queues:
            - name: stream
              id: 0
              cpu_core: 18
              batch_size: 1024
              timeout_us: 1000     # Without it, a stream's last packets stay in DAQIRI.
              memory_regions: [packets]
          flows:
            - {name: stream, id: 0, match: {udp_dst: 4096}, action: {type: queue, id: 0}}
