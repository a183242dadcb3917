"""Routes for learning a judge from a rule's history."""

from fastapi import APIRouter

from rules_engine.schemas.learning import Learn, Learned
from rules_engine.trust import learning
from rules_engine.web.parameters import App

router = APIRouter(prefix="/evaluation-rules/{rule_id}/learn", tags=["Trust"])


@router.post("")
async def learn_judge(app: App, rule_id: str, body: Learn) -> Learned:
    """Trains a small model, and certifies its gate on examples that it did not see. It may take a minute."""
    return await learning.learn(app, rule_id, body)


@router.delete("", status_code=204)
async def remove_learned_judge(app: App, rule_id: str) -> None:
    """Takes the learned judge away, and gives the original rule its traffic back."""
    await learning.unlearn(app, rule_id)
