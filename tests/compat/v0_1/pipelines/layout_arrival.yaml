{
  "source": {"type": "capture", "path": "../inputs/scan.pcap", "port": 5000},
  "frame": {"shape": [3, 4], "dtype": "int32"},
  "layout": {"sequence": "arrival", "payload": {"at": 8}},
  "compute": {"device": "cpu"},
  "output": {"pool": "16MiB"}
}
