"""Every setting, once: its default, its range, and what it bears on. The defaults are for 5-shot miniImageNet.

The settings of one head or backbone are in its entry in config/catalog.py.
"""

import dataclasses
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from fsljax.config.catalog import backbone_entry, own_settings
from fsljax.config.setting import Bears, Only, Setting

STAGES = ("pretrain", "head", "joint")

NOTHING, TRAINING, INPUTS, TEST = Bears.NOTHING, Bears.TRAINING, Bears.INPUTS, Bears.TEST
PRETRAINING = TRAINING | Bears.PRETRAINING
BACKBONE = PRETRAINING | Bears.COST
ATTENTION = TRAINING | Bears.COST
IMAGES = TEST | Bears.IMAGES
EPISODES = TEST | Bears.EPISODES

_LAST_SEED = 2**31 - 1

_HAS_PIXELS = Only(lambda run: not run.on_features, "the data are features")
_HAS_FIXED_FEATURES = Only(lambda run: run.model.has_fixed_features, "ASL attends inside the backbone")
_HAS_WIDTHS = Only(lambda run: backbone_entry(run.config.model).has_widths, "the backbone has its own")
_AUGMENTS = Only(lambda run: run.augments, "no stage augments")
_PADS = Only(lambda run: run.config.data.augmentation == "padded_crop", "no stage pads crops")
_RESIZES = Only(lambda run: run.config.data.augmentation == "resized_crop", "no stage resizes crops")
_USES_SEMANTICS = Only(lambda run: run.needs.semantics or run.needs.attributes, "the model uses no semantics")
_USES_VECTORS = (
    _USES_SEMANTICS,
    Only(lambda run: run.needs.semantics or not run.config.attributes.path, "attributes.path takes its place"),
)
_READS_NAMES = Only(lambda run: run.sources.reads_names, "the vectors are given")
_USES_TABLE = Only(lambda run: run.needs.attributes or not run.sources.names_vectors, "model.attention uses none")
_HAS_INIT = Only(lambda run: run.config.model.init, "model.init is not set")
_ON_EPISODES = Only(lambda run: run.trains_on_episodes, "no stage trains on episodes")
_DRAWS_TEST = Only(lambda run: not run.config.eval.episodes_file, "eval.episodes_file gives the episodes")
_DRAWS = Only(lambda run: not run.only_tests or _DRAWS_TEST.holds(run), _DRAWS_TEST.otherwise)
_ASL = Only(lambda run: run.config.model.attention == "asl", "model.attention is not asl")
_ASL_ATTRIBUTES = Only(lambda run: run.config.asl.attributes, "ASL runs without attributes")


def _read_by_head(key: str, otherwise: str) -> tuple[Only, ...]:
    return (Only(lambda run: run.head_reads(key), otherwise),)


def _stage(name: str, bears: Bears, *only: Only, **changes: Setting) -> dict[str, Setting]:
    in_steps = (Only(lambda run: run.config[name].schedule == "steps", "the schedule is cosine"),)
    settings = {
        "epochs": Setting(200),
        "steps_per_epoch": Setting(100, least=1),
        "optimizer": Setting("sgd", choices=("sgd", "adam")),  # SGD has Nesterov momentum 0.9.
        "learning_rate": Setting(0.1),
        "weight_decay": Setting(5e-4),  # L2 on every parameter, as PyTorch's.
        "clip_norm": Setting(100.0),  # Of the gradient, far above a sound run's. 0 is off.
        "schedule": Setting("steps", choices=("steps", "cosine")),
        # Shares of the stage at which the rate is multiplied by `decay`.
        "milestones": Setting((0.2, 0.4, 0.6, 0.8), most=1),
        "decay": Setting(0.5),
        **changes,
    }
    conditions = (Only(lambda run: name in run.stages, f"the {name} stage does not run"), *only)
    return {
        key: dataclasses.replace(
            setting,
            bears=bears if setting.bears == TRAINING else setting.bears,
            only=(*conditions, *setting.only, *(in_steps if key in ("milestones", "decay") else ())),
        )
        for key, setting in settings.items()
    }


_SETTINGS: dict[str, Any] = {
    # Of initial weights, training episodes, augmentation and dropout.
    "seed": Setting(
        0,
        PRETRAINING,
        most=_LAST_SEED,
        only=(Only(lambda run: run.stages or not run.config.model.init, "nothing is trained"),),
    ),
    "data": {
        # A folder of images, a file or folder of features, tfds:NAME, demo or demo:SEED.
        "root": Setting("", INPUTS | EPISODES, is_path=True),
        # Or a benchmark's name, a seed, test (all classes) or a CSV of class,split.
        "split": Setting(
            "auto",
            INPUTS | IMAGES | EPISODES,
            is_path=True,
            only=(Only(lambda run: run.config.data.root.partition(":")[0] != "demo", "the demo has a fixed split"),),
        ),
        # 0 is the backbone's own size, and auto its own way to get there: 84 and crop, unless it is pretrained.
        "image_size": Setting(0, BACKBONE | IMAGES, most=1024, only=(_HAS_PIXELS,), in_format_1=84),
        "resize": Setting(
            "auto",
            PRETRAINING | IMAGES,
            choices=("auto", "crop", "squeeze", "whole", "dinov2"),
            only=(_HAS_PIXELS,),
            in_format_1="crop",
        ),
        "augmentation": Setting(
            "resized_crop", PRETRAINING | TEST, choices=("resized_crop", "padded_crop"), only=(_AUGMENTS,)
        ),
        "padding": Setting(8, PRETRAINING, only=(_AUGMENTS, _PADS)),  # Pixels of black around a padded crop.
        # Resized crops draw on a copy of up to this many times the image size.
        "crop_source": Setting(3.5, INPUTS, least=1, most=8, only=(_AUGMENTS, _RESIZES), in_format_1=1.5),
        "crop_to_boxes": Setting(False, INPUTS | IMAGES),  # CUB only: cut each bird out by its bounding box.
        "images_per_class": Setting(0, PRETRAINING | IMAGES | EPISODES),  # 0 takes all.
        "feed": Setting("auto", TEST, choices=("auto", "device", "tfdata")),
    },
    "semantics": {
        # .npy, .npz, .csv, word vectors in .zip, .txt or .gz, or glove.
        "path": Setting("", INPUTS | TEST, several=True, is_path=True, only=_USES_VECTORS),
        # A sentence encoder, SigLIP or CLIP on the hub, or its folder.
        "encoder": Setting("", INPUTS | TEST, several=True, is_path=True, only=_USES_VECTORS),
        # A CSV of class with name, description or both.
        "names": Setting("", INPUTS | TEST, is_path=True, only=(*_USES_VECTORS, _READS_NAMES)),
        # Use files of vectors as they are: no scaling, every column, and an array's rows by this run's split.
        "literal": Setting(False, INPUTS, only=(_USES_SEMANTICS,), in_format_1=True),
    },
    "attributes": {
        # A CSV by class or by image, for ASL and AGAM.
        "path": Setting("", INPUTS | TEST, is_path=True, only=(_USES_SEMANTICS, _USES_TABLE)),
    },
    "model": {
        # Or conv4, resnet12-512, or a pretrained model's name on the hub or its folder.
        "backbone": Setting("resnet12", BACKBONE, is_path=True, only=(_HAS_PIXELS,)),
        "design": Setting("", BACKBONE),  # Filled in from that model's config.json, so that a run needs it no more.
        # Other block widths than the backbone's own.
        "widths": Setting((), BACKBONE, least=4, most=8192, whole=True, only=(_HAS_WIDTHS,)),
        "pooling": Setting(
            "auto",  # The backbone's usual one.
            BACKBONE,
            choices=("auto", "max", "mean", "flatten"),
            only=(Only(lambda run: "pretrain" in run.stages or not run.head.takes_maps, "the head takes whole maps"),),
        ),
        # Outside training, average the features of an image and its mirror image.
        "flip_average": Setting(False, only=(_HAS_PIXELS, _HAS_FIXED_FEATURES)),
        "attention": Setting("none", ATTENTION, choices=("none", "asl", "agam")),
        "head": Setting("combined"),
        # Of several, validation chooses.
        "alpha": Setting(0.85, most=1, several=True, only=_read_by_head("model.alpha", "the head has no fixed α")),
        "temperature": Setting(32.0, least=1e-6, only=_read_by_head("model.temperature", "the head has none")),
        # auto is bfloat16 on accelerators that have it, and float32 elsewhere.
        "precision": Setting("auto", BACKBONE | TEST, choices=("auto", "float32", "bfloat16")),
        # A run's folder, a .safetensors file of ours, or a PyTorch checkpoint.
        "init": Setting("", INPUTS, is_path=True),
        "init_parts": Setting("all", INPUTS, choices=("all", "backbone"), only=(_HAS_INIT,)),
        # The colour order that a PyTorch checkpoint expects.
        "init_channels": Setting("auto", INPUTS, choices=("auto", "rgb", "bgr"), only=(_HAS_INIT,)),
    },
    "asl": {
        "loss_weight": Setting(
            1.0,
            ATTENTION,
            only=(_ASL, _ASL_ATTRIBUTES, Only(lambda run: run.config.asl.predictor, "ASL runs without its predictor")),
        ),
        "kernels": Setting(
            (3, 5, 7, 9),
            ATTENTION,
            least=1,
            most=99,
            whole=True,
            only=(_ASL, Only(lambda run: run.config.asl.spatial, "ASL runs without spatial attention")),
        ),
        "predictor": Setting(True, ATTENTION, only=(_ASL, _ASL_ATTRIBUTES)),
        "channel": Setting(True, ATTENTION, only=(_ASL,)),
        "spatial": Setting(True, ATTENTION, only=(_ASL,)),
        "attributes": Setting(True, ATTENTION, only=(_ASL,)),
        # Keep the modules, and give them zeros for every attribute.
        "zero_attributes": Setting(False, ATTENTION, only=(_ASL, _ASL_ATTRIBUTES)),
        "every_block": Setting(False, ATTENTION, only=(_ASL,)),
    },
    "episode": {
        "way": Setting(5, TRAINING | EPISODES, least=2, only=(_DRAWS,)),
        "shot": Setting(5, TRAINING | EPISODES, only=(_DRAWS,)),
        "query": Setting(15, BACKBONE | EPISODES, least=1, only=(_DRAWS,)),
        # In validation and test, each episode's way and each class's shots are drawn evenly up to these. 0 is fixed.
        "most_way": Setting(0, TRAINING | EPISODES, only=(_DRAWS,)),
        "most_shot": Setting(0, TRAINING | EPISODES, only=(_DRAWS,)),
        # There, the classes' shares of the queries follow a Dirichlet of this concentration, usually 2. 0 is balanced.
        "dirichlet": Setting(0.0, TRAINING | EPISODES, most=1e6, only=(_DRAWS,)),
        "train_way": Setting(0, only=(_ON_EPISODES,)),  # 0 trains at `way`.
        "per_step": Setting(1, least=1, only=(_ON_EPISODES,)),  # Over all devices together.
        # The backbone's batch norm spans a step's episodes, and not each alone.
        "shared_norm": Setting(
            False,
            only=(
                Only(lambda run: "joint" in run.stages and run.config.episode.per_step > 1, "no joint step has two"),
            ),
        ),
    },
    "noise": {
        "kind": Setting(
            "none",
            TRAINING | EPISODES,
            choices=("none", "paper", "permuted", "symmetric", "paired", "outlier"),
            only=(_DRAWS,),
        ),
        "rate": Setting(
            0.4,
            TRAINING | EPISODES,
            most=1,
            only=(Only(lambda run: run.config.noise.kind != "none", "noise.kind is none"),),
        ),
    },
    "pretrain": _stage(
        "pretrain",
        PRETRAINING,
        epochs=Setting(None),  # If unset: 0 with model.init or a pretrained backbone, and otherwise default_epochs.
        default_epochs=Setting(500, INPUTS),
        steps_per_epoch=Setting(0),  # 0 is one pass over the images.
        batch_size=Setting(128, least=2),
        milestones=Setting((0.7, 0.8, 0.88, 0.92, 0.96), most=1),
        decay=Setting(0.1),
        augment=Setting(True),
        label_smoothing=Setting(0.0, most=1),
        validation_episodes=Setting(200, least=1),  # 1-shot, over all validation classes at once.
    ),
    "head": _stage(
        "head",
        TRAINING,
        Only(lambda run: run.head.learns_by_steps, "the head is fitted without gradient steps"),
        # Train on the features of so many augmented copies of each image. 0 takes the images as they are.
        copies=Setting(0, most=100, only=(_HAS_PIXELS, _HAS_FIXED_FEATURES)),
        # Shares of the learning rate, for sample attention and for AM3's α. The paper has 1 for both.
        attention_share=Setting(
            0.1, most=1, only=_read_by_head("head.attention_share", "the head has no sample attention"), in_format_1=1.0
        ),
        mixing_share=Setting(
            1e-4, most=1, only=_read_by_head("head.mixing_share", "the head does not learn its α"), in_format_1=1.0
        ),
    ),
    "joint": _stage(
        "joint",
        TRAINING,
        learning_rate=Setting(0.02),
        backbone_learning_rate=Setting(0.002, only=(_HAS_PIXELS,)),
        augment=Setting(False, only=(_HAS_PIXELS,)),
        # DropBlock's rate goes on from where pretraining left it.
        continue_ramp=Setting(
            True, only=(Only(lambda run: run.model.backbone.ramp_steps, "there is no DropBlock"),), in_format_1=False
        ),
    ),
    "validation": {"episodes": Setting(600, least=1)},
    "eval": {
        "episodes": Setting(10_000, EPISODES, least=1, only=(_DRAWS_TEST,)),
        # Of the test episodes, so that runs with other seeds share them.
        "seed": Setting(0, EPISODES, most=_LAST_SEED, only=(_DRAWS_TEST,)),
        "episodes_file": Setting("", EPISODES, is_path=True),  # Test on these, as `fsljax episodes` writes them.
        # A second head to train by the same recipe, and print beside the first.
        "baseline": Setting("", TEST, only=(Only(lambda run: not run.only_tests, "evaluate trains nothing"),)),
        "grad_cam": Setting(False, TEST, only=(_HAS_PIXELS,)),
        "allow_seen_classes": Setting(False, TEST),  # Test on classes that the weights were trained on.
    },
    "checkpoint_seconds": Setting(60.0, NOTHING),
}


def declared() -> dict[str, Setting]:
    """By dotted key, with those of every head and backbone that is registered."""
    found: dict[str, Setting] = {}
    for name, section in (_SETTINGS | own_settings()).items():
        if isinstance(section, dict):
            found |= {f"{name}.{key}": setting for key, setting in section.items()}
        else:
            found[name] = section
    return found


def keys_bearing_on(bears: Bears) -> list[str]:
    return [key for key, setting in declared().items() if setting.bears & bears]


def path_keys() -> list[str]:
    return [key for key, setting in declared().items() if setting.is_path]


def add_missing(config: ConfigDict) -> ConfigDict:
    """Gives the config each declared setting that it lacks, at its default."""
    with config.unlocked():
        for key, setting in declared().items():
            name, _, leaf = key.rpartition(".")
            if name and name not in config:
                config[name] = ConfigDict()
            if leaf not in (section := config[name] if name else config):
                section[leaf] = _field(setting)
    return config.lock() if config.is_locked else config


def _field(setting: Setting) -> Any:
    if setting.default is None:
        return placeholder(int)
    one = setting.default[0] if isinstance(setting.default, tuple) and setting.several else setting.default
    return FieldReference(setting.default, (type(one), tuple)) if setting.several else setting.default


def default_config() -> ConfigDict:
    """Every setting at its default, to be changed in a config file's `get_config`.

    >>> config = fsljax.default_config()
    >>> config.episode.shot = 1
    """
    return add_missing(ConfigDict()).lock()
