# The fewest values that install.
image: {repository: registry.example.com/phaseline}
secrets: {name: phaseline}
tls: {secretName: phaseline-tls}
