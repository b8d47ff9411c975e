"""The provider and session options that a spec may set, as of onnxruntime 1.32."""

from typing import NamedTuple


class Keys(NamedTuple):
    switches: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    spelt: tuple[str, str] = ("0", "1")
    """How their reader wants off and on."""

    @property
    def all(self) -> tuple[str, ...]:
        return self.switches + self.numbers + self.texts


def _keys(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names.split())


PROFILE_KEYS = _keys("trt_profile_", "min_shapes opt_shapes max_shapes")

PROVIDERS = {
    "cpu": Keys(),
    "cuda": Keys(
        switches=_keys(
            "",
            """use_tf32 enable_cuda_graph prefer_nhwc fuse_conv_bias enable_cudnn
            do_copy_in_default_stream cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d
            use_ep_level_unified_stream enable_skip_layer_norm_strict_mode tunable_op_enable
            tunable_op_tuning_enable""",
        ),
        numbers=_keys("", "device_id gpu_mem_limit sdpa_kernel tunable_op_max_tuning_duration_ms"),
        texts=("arena_extend_strategy", "cudnn_conv_algo_search"),
    ),
    "tensorrt": Keys(
        switches=(
            "use_tf32",  # onnxlab's own: TensorRT has only a variable for it.
            *_keys(
                "trt_",
                """fp16_enable bf16_enable int8_enable dla_enable cuda_graph_enable sparsity_enable
                build_heuristics_enable context_memory_sharing_enable layer_norm_fp32_fallback
                force_sequential_engine_build engine_hw_compatible load_user_initializer""",
            ),
        ),
        numbers=(
            "device_id",
            *_keys(
                "trt_",
                """max_workspace_size max_partition_iterations min_subgraph_size dla_core
                builder_optimization_level auxiliary_streams""",
            ),
        ),
        texts=PROFILE_KEYS + _keys("trt_", "tactic_sources op_types_to_exclude preview_features"),
        spelt=("False", "True"),
    ),
    "openvino": Keys(
        switches=_keys(
            "",
            "enable_opencl_throttling enable_qdq_optimizer enable_causallm disable_dynamic_shapes",
        ),
        numbers=("num_streams",),
        texts=_keys("", "device_type precision model_priority reshape_input layout"),
        spelt=("false", "true"),
    ),
    "webgpu": Keys(
        switches=("enableInt64", "enableRobustness"),
        numbers=_keys(
            "",
            """device_id maxStorageBufferBindingSize maxNumPendingDispatches
            kvCacheQuantizationBits multiRotaryCacheConcatOffset sessionBufferPoolGenerations""",
        ),
        texts=_keys(
            "",
            """preferredLayout powerPreference validationMode dawnBackendType forceCpuNodeNames
            storageBufferCacheMode uniformBufferCacheMode queryResolveBufferCacheMode
            defaultBufferCacheMode""",
        ),
    ),
}

SESSION = Keys(
    switches=(
        *_keys("enable_", "cpu_mem_arena mem_pattern mem_reuse"),
        "use_deterministic_compute",
        *_keys(
            "session.",
            """intra_op.allow_spinning inter_op.allow_spinning force_spinning_stop
            set_denormal_as_zero disable_prepacking prepack.enable_parallel disable_quant_qdq
            disable_double_qdq_remover disable_qdq_constant_folding enable_quant_qdq_cleanup
            enable_dq_matmulnbits_fusion qdqisint8allowed x64quantprecision disable_cpu_ep_fallback
            disable_aot_function_inlining strict_shape_type_inference allow_released_opsets_only
            use_device_allocator_for_initializers use_env_allocators""",
        ),
        *_keys("optimization.", "enable_gelu_approximation enable_cast_chain_elimination"),
        *_keys(
            "mlas.",
            "enable_gemm_fastmath_arm64_bfloat16 disable_kleidiai use_lut_gemm qnbit.force_fp32",
        ),
    ),
    numbers=(
        "inter_op_num_threads",
        *_keys(
            "session.",
            """intra_op.spin_duration_us inter_op.spin_duration_us intra_op.spin_backoff_max
            inter_op.spin_backoff_max dynamic_block_base graph_optimizations_loop_level
            qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size""",
        ),
        "optimization.constant_folding_max_output_size_in_bytes",
        *_keys(
            "mlas.",
            """kleidiai.conv_igemm_max_work nchwc_depthwise_sliding
            nchwc_pointwise_conv_max_input_channel_batch""",
        ),
    ),
    texts=(
        "execution_mode",
        *_keys("session.", "intra_op_thread_affinities kernel_dispatch_policy gqa_value_layout"),
        "optimization.disable_specified_optimizers",
    ),
)

SET_ELSEWHERE = {
    **dict.fromkeys(
        ("num_of_threads", "intra_op_num_threads", "session.intra_op_num_threads"),
        "set threads instead",
    ),
    **dict.fromkeys(
        ("graph_optimization_level", "session.graph_optimization_level"), "set levels instead"
    ),
    **dict.fromkeys(
        ("trt_engine_cache_enable", "trt_timing_cache_enable"), "onnxlab always turns it on"
    ),
    "enable_profiling": "latency never comes from a profiled session",
}
