"""A seeded, simulated ad network whose true probabilities are known.

- **Users** have a log-normal activity level, a taste for shopping, and lasting interests in 48 topics of 12 verticals,
  which lean with age and gender. About one in 200 has opted out, and one in 1,000 is a machine that never converts.
  Contacts use reserved names and numbers. Spells of intent come and go.
- **Activity** is searches, page views, ad views, product views and purchases. Text comes from English word lists and
  invented brands, with Zipf frequencies. A quarter of the events fall on a random topic.
- **Campaigns** each sell one topic. An advertiser's campaigns share a creative. Landing pages are saved HTML with
  navigation and a cookie banner, and one is missing. One campaign has no bid. Some start late or stop early, and
  brand-new ones start in the ninth week. Creatives and conversion ids rotate.
- **Exposure** is drawn anew each week. It is likelier for active users, half of the age groups, and the interested.
- **Conversions** follow a logit that adds a general propensity, interest in the vertical and topic that the landing
  page shows, age, three topics that it does not show, a spell of intent, and noise that no log shows. Large campaigns
  have the most noise. Some conversions follow no ad.
- **Clicks** follow a logistic model of publisher, site section, device, ad size, position, region, campaign, creative,
  hour and interest, plus a conjunction of `device` and `ad_size`. Each publisher's effect drifts by the day. `browser`
  and the unique `request_id` have no effect.
- **Delays** are Weibull, with a scale for each campaign, cut off 30 days after a click and 7 after a view. A post-click
  conversion carries its `impression_id`, and 15% are followed by a second one.
- **Traps**: cart, checkout, thank-you and tracking pages surround each conversion. Each day has a news story whose name
  appears on no other day.
"""

from conv_assets.examples.network.ads import CONJUNCTION
from conv_assets.examples.network.logs import LEAK_PATH
from conv_assets.examples.network.parameters import SIZES, Network
from conv_assets.examples.network.simulation import Simulation

__all__ = ["CONJUNCTION", "LEAK_PATH", "SIZES", "Network", "Simulation"]
