from .demo import demo_log as demo_log
from .discovery import discover as discover
from .distances import Alignment as Alignment
from .distances import align as align
from .distances import distance as distance
from .distances import pairwise_distances as pairwise_distances
from .errors import InputError as InputError
from .evaluation.comparison import compare as compare
from .evaluation.generation import Generated as Generated
from .evaluation.generation import generate as generate
from .evaluation.scoring import Score as Score
from .evaluation.scoring import score as score
from .evaluation.standings import Comparison as Comparison
from .methods.autoencoder.model import Autoencoder as Autoencoder
from .methods.sequitur import Grammar as Grammar
from .recordings.log import Log as Log
from .recordings.log import Recording as Recording
from .recordings.reading import read as read
from .results.loading import load as load
from .results.matches import Matches as Matches
from .results.occurrences import Occurrence as Occurrence
from .results.occurrences import Occurrences as Occurrences
from .results.patterns import Pattern as Pattern
from .results.patterns import Patterns as Patterns
from .results.stretches import Stretch as Stretch
from .results.stretches import Stretches as Stretches

__version__: str
