"""The words of the simulated network: English topic words, commonest first, and invented names."""

import numpy as np

# Under each vertical, a line holds one of its topics and then the topic's words.
_TOPICS = """
travel:
flights flight airline airport fare ticket baggage nonstop boarding lounge layover seat miles
hotels hotel room suite booking breakfast resort spa hostel inn night checkin villa
cruises cruise cabin ship deck port caribbean excursion balcony voyage island ferry fjord
camping tent campsite hiking trail backpack lantern canyon park caravan stove hammock wilderness
finance:
mortgages mortgage refinance rate lender deposit equity loan escrow appraisal repayment fixed broker
investing stock fund dividend portfolio bond index shares trading broker yield retirement earnings
cards credit card cashback balance rewards interest limit score transfer fee debit statement
insurance insurance policy premium quote coverage claim deductible liability life renewal insurer accident
autos:
electric electric battery charging range hybrid charger plug motor kilowatt emissions hatchback wallbox
trucks truck pickup towing diesel payload trailer cab offroad torque axle winch van
repair brake tire oil mechanic engine transmission clutch exhaust wiper garage alignment filter
leasing lease dealer sedan mileage used certified coupe showroom warranty convertible wagon dealership
technology:
phones phone smartphone screen unlocked android case sim carrier tablet charger signal roaming
laptops laptop notebook processor memory keyboard monitor ssd graphics ultrabook dock mouse desktop
audio headphones speaker earbuds wireless bass amplifier soundbar stereo bluetooth microphone turntable vinyl
cameras camera lens mirrorless tripod zoom aperture sensor shutter photography flash portrait drone
home:
furniture sofa table chair mattress wardrobe bookcase desk oak cushion dresser recliner bed
garden garden seeds lawn compost roses mower patio hedge greenhouse soil bulbs pruning
kitchen kitchen oven blender cookware dishwasher fridge knife kettle countertop skillet toaster sink
renovation paint drill flooring tile plumbing roof insulation ladder drywall contractor wiring bathroom
fashion:
shoes shoes sneakers boots sandals heels leather loafers suede laces slippers insole trainers
dresses dress skirt blouse gown silk floral maxi cocktail linen lace bridal sleeve
menswear suit shirt tie blazer jeans chinos jacket tailor cufflinks wool overcoat belt
jewelry ring necklace earrings gold silver diamond bracelet watch pendant pearl engagement gemstone
sports:
running running marathon pace jogging sprint race stride treadmill training distance cadence trail
cycling bike cycling helmet saddle gravel pedal gears frame tour wheel handlebar chain
golf golf putter driver swing fairway tee irons handicap caddie bunker course birdie
fitness gym workout yoga dumbbell protein squat pilates cardio strength kettlebell rowing stretching
food:
baking cake bread flour sourdough cookies pastry yeast frosting muffin dough pie butter
coffee coffee espresso beans roast grinder latte brew barista cappuccino arabica mug decaf
delivery pizza takeaway restaurant menu burger sushi delivery noodles curry tacos dinner lunch
vegetarian vegan tofu salad lentils chickpea organic quinoa smoothie avocado vegetable hummus soup
education:
languages spanish french grammar vocabulary fluent accent lesson german japanese tutor phrases translation
coding python code bootcamp java developer database algorithm software tutorial compiler frontend debugging
college university degree tuition scholarship campus admission semester essay graduate diploma exam faculty
careers resume interview salary job hiring intern recruiter promotion vacancy leadership networking mentor
pets:
dogs dog puppy leash kennel breed collar terrier labrador grooming kibble obedience harness
cats cat kitten litter scratching tabby catnip siamese whiskers feline treats carrier purring
aquariums aquarium fish tank coral goldfish reef algae pump guppy freshwater shrimp pond
horses horse pony stable bridle riding hay dressage mare hoof paddock equestrian foal
entertainment:
movies movie trailer cinema streaming series episode actor thriller comedy documentary director sequel
games game console controller multiplayer quest puzzle arcade strategy level esports walkthrough shooter
music concert album guitar festival playlist band piano lyrics jazz tour singer drums
books novel author paperback mystery audiobook library fiction biography poetry bestseller chapter fantasy
family:
babies baby stroller crib diapers newborn nursery bottle teething bib highchair swaddle pacifier
toys toy blocks doll plush playset crafts scooter kite crayons jigsaw robot puppet
weddings wedding venue bouquet invitation bride groom honeymoon registry reception catering vows florist
school homework classroom teacher uniform lunchbox pencil kindergarten reading math stationery camp spelling
"""
_COMMON = """
best new how to for the near me cheap review top guide online free sale price today and of in with what is
compare ideas tips deals local news weather video photos list easy small large good buy shop open hours
week year city world live update help map login email forum blog story popular latest discount used home
time day people family cost service quality why when where first big simple quick summer winter weekend
traffic election forecast results schedule calendar radio quiz horoscope lottery museum history science
"""

_LINES = [line.split() for line in _TOPICS.splitlines() if " " in line]
VERTICALS = [line.removesuffix(":") for line in _TOPICS.splitlines() if line.endswith(":")]
TOPICS = [line[0] for line in _LINES]
TOPICS_PER_VERTICAL = len(TOPICS) // len(VERTICALS)
TOPIC_WORDS = [line[1:] for line in _LINES]
COMMON_WORDS = _COMMON.split()

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_ENDINGS = ["lix", "ra", "von", "dex", "mo", "tia", "nor", "ly", "sen", "quo", "rix", "na", "tel", "zo"]


def invent_names(random: np.random.Generator, count: int) -> list[str]:
    """Draw distinct names that can be pronounced, such as `kavolix`."""
    shape = (len(_SYLLABLES), len(_SYLLABLES), len(_ENDINGS))
    places = np.unravel_index(random.choice(np.prod(shape), count, replace=False), shape)
    return [_SYLLABLES[a] + _SYLLABLES[b] + _ENDINGS[c] for a, b, c in zip(*places, strict=True)]


def zipf(random: np.random.Generator, ranks: int, count: int) -> np.ndarray:
    """Draw `count` ranks from 0 up to `ranks`, each with a probability close to 1 / (rank + 2.5)."""
    return (2 * (ranks / 2 + 1) ** random.random(count) - 2).astype(np.int32).clip(0, ranks - 1)
