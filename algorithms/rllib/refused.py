"""RLlib's settings that would do nothing here, each with what to use in its place."""

_REASONS = {
    "our workers do the sampling, so set `workers` and `envs`": """
        num_env_runners num_envs_per_env_runner num_rollout_workers num_workers
        num_cpus_per_env_runner num_gpus_per_env_runner gym_env_vectorize_mode sample_timeout_s
        batch_mode rollout_fragment_length explore exploration_config compress_observations
        max_requests_in_flight_per_sampler_worker
    """,
    "the environment is set by `env` and `env_args`, and its actions are always scaled": """
        env env_config normalize_actions clip_actions clip_rewards
    """,
    "no connectors run, so set `policy.normalize` and `policy.history`": """
        observation_filter env_to_module_connector module_to_env_connector learner_connector
        add_default_connectors_to_learner_pipeline
    """,
    "one torch learner runs in the training process, so set `device` and `threads`": """
        num_learners num_gpus num_gpus_per_learner num_cpus_per_learner framework learner_class
        learner_config_dict num_aggregator_actors_per_learner num_aggregation_workers
        max_requests_in_flight_per_aggregator_actor max_requests_in_flight_per_aggregator_worker
    """,
    "the layers are set by `policy.hidden` and `policy.activation`, and model keys such as "
    "`free_log_std` go directly under `algorithm`": """
        model model_config rl_module_spec fcnet_hiddens fcnet_activation head_fcnet_hiddens
        use_lstm conv_filters q_model_config policy_model_config
    """,
    "updates are synchronous, without queues or threads": """
        broadcast_interval learner_queue_size learner_queue_timeout num_gpu_loader_threads
        timeout_s_sampler_manager timeout_s_aggregator_manager use_circular_buffer
        simple_queue_size
    """,
    "the experiment's own `seed`, `eval`, `stop` and `checkpoints` apply": """
        seed evaluation_interval evaluation_duration evaluation_num_env_runners evaluation_config
        min_time_s_per_iteration min_sample_timesteps_per_iteration store_buffer_in_checkpoints
    """,
    "set `train_batch_size_per_learner`": "train_batch_size",
    "give the rate or coefficient itself as a list of [step, value] pairs": """
        lr_schedule entropy_coeff_schedule
    """,
    "RLlib's current learners do not read it": """
        use_gae vtrace target_worker_clipping optimizer optimization_config opt_type decay momentum
        epsilon minibatch_buffer_size num_multi_gpu_tower_stacks replay_proportion
        replay_buffer_num_slots num_sgd_iter sgd_minibatch_size target_update_frequency
    """,
}

REFUSED = {key: reason for reason, keys in _REASONS.items() for key in keys.split()}
