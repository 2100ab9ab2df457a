# An inventory for qualify.yml. Replace the hosts and their cards with your own.
all:
  vars:
    ansible_become: true
    hcadiag_options: [--bind]
  hosts:
    node1:
      hcadiag_devices: ["0000:01:00.0", "0000:81:00.0"]
    node2:
      hcadiag_devices: ["0000:01:00.0"]
