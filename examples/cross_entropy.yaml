# rollyard train examples/cross_entropy.yaml
env: CartPole-v1
algorithm: {name: "cross_entropy:CrossEntropySettings", elite: 4}
policy: {hidden: []}
envs: 32
workers: 0
eval: {every: 1000, video: false}
stop: {score: 500, steps: 2e5}
