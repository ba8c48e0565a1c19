"""Typed records of options. One declaration gives the keywords, their validation, help() and the flags."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, dataclass_transform

from stanlite.errors import FilePath, SamplingError
from stanlite.utils import options
from stanlite.utils.options import Option
from stanlite.utils.seeds import resolve_seed

Argument = TypeVar("Argument")
Value = TypeVar("Value")
Receiver = TypeVar("Receiver")
Result = TypeVar("Result")
Record = TypeVar("Record", bound="MethodOptions")
Keywords = ParamSpec("Keywords")


class OptionField(Generic[Argument, Value]):
    """A read-only field. Use it as the annotation if the keyword's type differs from the resolved type."""

    def __init__(self, option: Option) -> None:
        self.option = option

    def __get__(self, record: "MethodOptions", owner: type) -> Value:
        return ({} if record is None else vars(record)).get(self.option.name, self.option.default)

    def __set__(self, record: "MethodOptions", value: Argument) -> None:
        raise AttributeError(f"the option '{self.option.name}' is read-only; use replace()")


def declare_field(option: Option) -> Any:
    """Return the field for `option`, to be assigned to an annotated class attribute of the same name."""
    return OptionField(option)


@dataclass_transform(kw_only_default=True)
class _KeywordRecord:
    """Tells type checkers that the annotated attributes of a subclass are its constructor's keywords."""

    def __init__(self, **keywords: object) -> None:
        vars(self).update(self.resolve_keywords(keywords))

    @classmethod
    def resolve_keywords(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError


class MethodOptions(_KeywordRecord):
    """The validated options that every inference method has. A keyword that is None takes its default."""

    declared: ClassVar[tuple[Option, ...]] = ()

    seed: OptionField[int | None, int] = declare_field(options.SEED)
    inits: object = declare_field(options.INITS)
    output: FilePath | None = declare_field(options.OUTPUT)
    format: str = declare_field(options.FORMAT)

    def __init_subclass__(cls) -> None:
        fields = [field for base in cls.__mro__ for field in vars(base).values()]
        cls.declared = tuple(field.option for field in fields if isinstance(field, OptionField))

    @classmethod
    def resolve_keywords(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        options.reject_unknown(cls.declared, keywords)
        values = cls.apply_defaults(keywords)
        if values["output"] is None and values["format"] != "npy":
            raise SamplingError(f"format={values['format']!r} requires output")
        return values | {"seed": resolve_seed(values["seed"])}

    @classmethod
    def apply_defaults(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the validated value, or else the default, of every option that applies."""
        return options.resolve_options(cls.declared, keywords)

    @staticmethod
    def describe_option(option: Option) -> str:
        return option.help

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes`, which are not validated."""
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        return record


def accept_keywords(
    record_type: Callable[Keywords, Record],
) -> Callable[[Callable[[Receiver, Record], Result]], Callable[Concatenate[Receiver, Keywords], Result]]:
    """Turn `method(self, options)` into a method whose keywords are the fields of `record_type`."""
    record_class = cast(type[MethodOptions], record_type)
    declared, describe_option = record_class.declared, record_class.describe_option
    annotations = {
        name: annotation.__args__[0] if getattr(annotation, "__origin__", None) is OptionField else annotation
        for base in record_class.__mro__
        for name, annotation in inspect.get_annotations(base).items()
    }

    def decorate_method(
        method: Callable[[Receiver, Record], Result],
    ) -> Callable[Concatenate[Receiver, Keywords], Result]:
        @functools.wraps(method)
        def call_method(self: Receiver, /, *positional: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            if positional:
                raise SamplingError(f"{method.__name__} takes only keywords", hint=options.DATA_HINT)
            return method(self, record_type(*positional, **keywords))

        parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)] + [
            inspect.Parameter(
                option.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=option.default,
                annotation=annotations[option.name],
            )
            for option in declared
        ]
        vars(call_method)["__signature__"] = inspect.signature(method).replace(parameters=parameters)
        call_method.__doc__ = f"{inspect.getdoc(method)}\n\nArgs:\n" + "".join(
            f"    {option.name}: {describe_option(option)}\n" for option in declared
        )
        return call_method

    return decorate_method
