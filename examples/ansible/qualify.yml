# Runs one scenario on the cards of many hosts, and makes one report of them all.
#
#   cargo static
#   ansible-playbook -i inventory.yml qualify.yml --forks 50
#
# Each host has `hcadiag_devices`, and may have `hcadiag_options`; see inventory.yml. The results,
# report.txt, report.html and report.xml go to `hcadiag_results`. It fails unless every card passed.

- name: Run the scenario on each host
  hosts: all
  gather_facts: false
  # A slow host holds up no other.
  strategy: free
  vars: &settings
    binary: "{{ hcadiag_binary | default(playbook_dir ~ '/../../target/release/hcadiag') }}"
    scenario: "{{ hcadiag_scenario | default(playbook_dir ~ '/../bring-up-soak.toml') }}"
    results: "{{ hcadiag_results | default(playbook_dir ~ '/results') }}"
  tasks:
    - name: Run it, and fetch its result
      block:
        - name: Make a folder
          ansible.builtin.tempfile:
            state: directory
            prefix: hcadiag.
          register: folder

        - name: Note that the host was reached
          ansible.builtin.set_fact:
            hcadiag_outcome: missing

        - name: Copy the binary and the scenario
          ansible.builtin.copy:
            src: "{{ item.from }}"
            dest: "{{ folder.path }}/{{ item.to }}"
            mode: "0700"
          loop:
            - { from: "{{ binary }}", to: hcadiag }
            - { from: "{{ scenario }}", to: scenario.toml }

        # In the background, since a connection may not last the night.
        - name: Run the scenario
          ansible.builtin.shell:
            chdir: "{{ folder.path }}"
            cmd: >-
              exec ./hcadiag run scenario.toml {{ hcadiag_devices | map('quote') | join(' ') }}
              --jobs {{ hcadiag_devices | length }} --trace-on-failure traces --json
              {{ hcadiag_options | default([]) | map('quote') | join(' ') }} >result.json
          async: "{{ hcadiag_seconds | default(86400) }}"
          poll: "{{ hcadiag_poll | default(15) }}"
          register: run
          # With any other status there is a result, and the report judges it.
          failed_when: run.rc | default(2) == 2
          changed_when: true

        - name: Fetch the result
          ansible.builtin.fetch:
            src: "{{ folder.path }}/result.json"
            dest: "{{ results }}/{{ inventory_hostname }}.json"
            flat: true

        - name: Note that it has a result
          ansible.builtin.set_fact:
            hcadiag_outcome: fetched

        - name: Find the traces of failing rounds
          ansible.builtin.find:
            paths: "{{ folder.path }}/traces"
          register: traces

        - name: Fetch them
          ansible.builtin.fetch:
            src: "{{ item }}"
            dest: "{{ results }}/{{ inventory_hostname }}-traces/"
            flat: true
          loop: "{{ traces.files | map(attribute='path') | list }}"

        # After a failure it stays, with whatever could not be fetched.
        - name: Remove the folder
          ansible.builtin.file:
            path: "{{ folder.path }}"
            state: absent
      rescue:
        - name: Go on to the report
          ansible.builtin.set_fact:
            hcadiag_outcome: "{{ hcadiag_outcome | default('missing') }}"

- name: Report on all hosts
  hosts: localhost
  connection: local
  become: false
  gather_facts: false
  vars: *settings
  tasks:
    - name: Make the folder of results
      ansible.builtin.file:
        path: "{{ results }}"
        state: directory
        mode: "0755"

    # Only what this run has fetched counts, never a file from an earlier one.
    - name: Make the report
      ansible.builtin.shell:
        chdir: "{{ results }}"
        cmd: >-
          {{ binary | quote }} report --cards --html report.html --junit report.xml
          {% for host in query('inventory_hostnames', ansible_limit | default('all')) %}
          {% set outcome = hostvars[host].hcadiag_outcome | default('unreachable') %}
          {% if outcome == 'fetched' %}{{ ('./' ~ host ~ '.json') | quote }}
          {% elif host in groups['all'] %}--{{ outcome }}={{ host | quote }}
          {% endif %}
          {% endfor %}
          >report.txt; status=$?; cat report.txt; exit $status
      register: report
      failed_when: report.rc == 2
      changed_when: true

    - name: Show it, and fail unless every card passed
      ansible.builtin.debug:
        var: report.stdout_lines
      failed_when: report.rc != 0
