from .config_files import load_config as load_config
from .reports.reporting import report as report
from .runs.runner import train as train
from .runs.tuning_folder import tune as tune
from .sweeps.evaluating import evaluate as evaluate
from .sweeps.reproduction import reproduce as reproduce
from .sweeps.sweeping import sweep as sweep
