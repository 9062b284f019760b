from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DIFFUSION: _ClassVar[Method]
    LINEAR: _ClassVar[Method]
    MEAN: _ClassVar[Method]
DIFFUSION: Method
LINEAR: Method
MEAN: Method

class DescribeRequest(_message.Message):
    __slots__ = ("image_extractor", "method")
    IMAGE_EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    image_extractor: str
    method: Method
    def __init__(self, image_extractor: _Optional[str] = ..., method: _Optional[_Union[Method, str]] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("model_id", "methods", "text_extractor", "prompt_encoder", "embedding_shape", "image_extractor", "feature_width", "max_batch", "deadline_seconds")
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    METHODS_FIELD_NUMBER: _ClassVar[int]
    TEXT_EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    PROMPT_ENCODER_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_SHAPE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_EXTRACTOR_FIELD_NUMBER: _ClassVar[int]
    FEATURE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    model_id: str
    methods: _containers.RepeatedScalarFieldContainer[Method]
    text_extractor: Extractor
    prompt_encoder: PromptEncoder
    embedding_shape: _containers.RepeatedScalarFieldContainer[int]
    image_extractor: Extractor
    feature_width: int
    max_batch: int
    deadline_seconds: float
    def __init__(self, model_id: _Optional[str] = ..., methods: _Optional[_Iterable[_Union[Method, str]]] = ..., text_extractor: _Optional[_Union[Extractor, _Mapping]] = ..., prompt_encoder: _Optional[_Union[PromptEncoder, _Mapping]] = ..., embedding_shape: _Optional[_Iterable[int]] = ..., image_extractor: _Optional[_Union[Extractor, _Mapping]] = ..., feature_width: _Optional[int] = ..., max_batch: _Optional[int] = ..., deadline_seconds: _Optional[float] = ...) -> None: ...

class Extractor(_message.Message):
    __slots__ = ("fingerprint", "settings")
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    fingerprint: str
    settings: str
    def __init__(self, fingerprint: _Optional[str] = ..., settings: _Optional[str] = ...) -> None: ...

class PromptEncoder(_message.Message):
    __slots__ = ("pipeline", "probe")
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    pipeline: str
    probe: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, pipeline: _Optional[str] = ..., probe: _Optional[_Iterable[float]] = ...) -> None: ...

class CompleteRequest(_message.Message):
    __slots__ = ("model_id", "method", "shape", "embeddings", "seeds")
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    model_id: str
    method: Method
    shape: _containers.RepeatedScalarFieldContainer[int]
    embeddings: bytes
    seeds: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, model_id: _Optional[str] = ..., method: _Optional[_Union[Method, str]] = ..., shape: _Optional[_Iterable[int]] = ..., embeddings: _Optional[bytes] = ..., seeds: _Optional[_Iterable[int]] = ...) -> None: ...

class CompleteReply(_message.Message):
    __slots__ = ("features",)
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, features: _Optional[_Iterable[bytes]] = ...) -> None: ...
