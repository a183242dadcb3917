from rules_engine.pipeline.pipeline import Pipeline


def install(pipeline: Pipeline) -> None:
    pass
