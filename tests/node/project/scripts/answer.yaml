steps: [code: print(6 * 7), text: "{{ stdout | trim }}"]
